---
# A VM on Lyceum, rented and then pinned. See docs/vms.md. The key comes from LYCEUM_API_KEY.
gpu_vms:
  hosts:
    train-01:
  vars:
    gpufleet_name: research  # marks everything that this fleet owns
    gpufleet_journal: s3://acme-ops/gpufleet  # a place that every operator uses; a directory if you are the only one
    gpu_vm_provider: lyceum
    gpu_vm_hardware_profile: h100
    gpu_vm_gpu_count: 2
    gpu_vm_max_hourly_cost: 8  # USD
    gpu_vm_expires_after: 8h  # the playbook reap ends it after that
    gpu_vm_ssh_public_key: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
    gpu_vm_results: [/home/lyceum]  # saved before the VM is terminated
    gpu_vm_results_dir: ~/results
gpu_hosts:
  children:
    gpu_vms:
  vars:
    nvidia_driver_version: "580.178.04"
