---
# Eight H100s in the EU for three days, from whichever of five clouds is cheapest. docs/placement.md describes it.
all:
  vars:
    gpufleet_name: research
    gpufleet_journal: s3://acme-ops/gpufleet
    gpufleet_prices:
      h100-80gb-sxm-ib.8x: 31.2  # Crusoe publishes none

gpu_vms:
  hosts:
    finetune-01:
  vars:
    gpu_vm_gpus: 8 x H100
    gpu_vm_providers: [verda, lambda, ec2, lyceum, crusoe]
    gpu_vm_countries: [eu]
    gpu_vm_max_hourly_cost: 25
    gpu_vm_expires_after: 3 days
    gpu_vm_ssh_public_keys:
      - "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
    gpu_vm_provider_options:
      ec2:
        regions: [eu-north-1, eu-central-1]
        security_groups: [ssh-from-office]
      lyceum:
        country: de  # its API does not say
      verda:
        disk_gib: 500

gpu_hosts:
  children:
    gpu_vms:
  vars:
    nvidia_driver_version: "580.178.04"
