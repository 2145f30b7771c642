---
- name: Remove the capacity
  hosts: gke_clusters
  gather_facts: false
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  roles:
    - role: gpufleet.core.gke
      gke_state: absent
  tasks:
    - name: Require that only the system pool is left
      gpufleet.core.gke_node_pools_info:
        cluster: "{{ inventory_hostname }}"
        gke_location: "{{ gke_location }}"
      register: left
      failed_when: left is failed or left.reservations != [] or left.pools | map(attribute='name') | list != ['default-pool']
