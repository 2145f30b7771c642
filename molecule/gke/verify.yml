---
- name: Prove the GPUs
  hosts: gke_clusters
  gather_facts: false
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Load every GPU of the pool
      gpufleet.core.k8s_gpu_test:
        gke_cluster: "{{ inventory_hostname }}"
        gke_location: "{{ gke_location }}"
        label_selector: cloud.google.com/gke-nodepool=l4
        level: load
      register: tested

    - name: Require two nodes that passed
      ansible.builtin.assert:
        that: tested.nodes | map(attribute='status') | list == ['passed', 'passed']
