---
argument_specs:
  main:
    short_description: Keep a GPU VM at a cloud, and point the inventory host at it
    description:
      - The inventory host is the VM. The role sets its address, so that later tasks and plays reach it.
      - Before the VM is terminated, stopped or replaced, the role saves its results and checks that it is idle.
      - Most variables are options of the cloud's module, such as M(gpufleet.core.lyceum_vm), whose result is in C(gpu_vm_result).
    options:
      gpu_vm_provider:
        description: The cloud. Either this or O(gpu_vm_providers) is required.
        type: str
      gpu_vm_providers:
        description: The clouds to choose from, for the GPUs of O(gpu_vm_gpus).
        type: list
        elements: str
      gpu_vm_provider_options:
        description: With O(gpu_vm_providers), each one's own options by its name, and its C(country) if it states none.
        type: dict
      gpu_vm_gpus:
        description: The GPUs, like V(8 x H100), or a list in order of preference.
        type: list
        elements: str
      gpu_vm_countries:
        description: Where the VM may be, as ISO codes, V(eu), V(eea) or V(europe).
        type: list
        elements: raw
      gpu_vm_wait_for_stock:
        description: If nothing can be had, ask again until the deadline.
        type: bool
      gpu_vm_name:
        description: The VM's name. Defaults to the inventory host's.
        type: str
      gpu_vm_moved_from:
        description: The VM's former name. The VM that was rented under it is kept under the new one.
        type: str
      gpu_vm_state:
        description: Only Crusoe has V(stopped).
        type: str
        choices: [present, stopped, absent]
        default: present
      gpu_vm_hardware_profile:
        description: One profile, or a list in order of preference.
        type: raw
      gpu_vm_capacity_types:
        description: Any of V(spot), V(on-demand) and V(reserved). Spot is used only if it is listed.
        type: list
        elements: str
      gpu_vm_gpu_count:
        description: The number of GPUs.
        type: int
      gpu_vm_ssh_public_key:
        description: The public key that may log in.
        type: str
      gpu_vm_ssh_public_keys:
        description: Public keys that the role keeps in the login's C(authorized_keys), as a list or as lines of text.
        type: raw
      gpu_vm_disk_gib:
        description: On Verda and EC2, the size of the disk.
        type: int
      gpu_vm_security_groups:
        description: On EC2, the names or ids of existing security groups.
        type: list
        elements: str
      gpu_vm_subnet_ids:
        description: On EC2, the subnets to choose from.
        type: list
        elements: str
      gpu_vm_reservation_ids:
        description: On EC2, further reservations and Capacity Blocks to launch into.
        type: list
        elements: str
      gpu_vm_location:
        description: Except on Lyceum, where the VM runs.
        type: str
      gpu_vm_transport_partition_id:
        description: On Crusoe, the VM's InfiniBand or RoCE partition.
        type: str
      gpu_vm_image:
        description: Except on Lyceum, the VM's image.
        type: str
      gpu_vm_id:
        description: The id of an existing VM to adopt.
        type: str
      gpu_vm_protected:
        description: Refuse to terminate the VM, until a run sets this to false.
        type: bool
      gpu_vm_expires_after:
        description: The VM's lifetime, which the playbook C(reap) enforces.
        type: raw
      gpu_vm_max_hourly_cost:
        description: The most that the VM may cost an hour, in USD.
        type: float
      gpu_vm_hourly_price:
        description: The VM's price an hour in USD, where the provider gives none.
        type: float
      gpu_vm_allow_replace:
        description: Consent to replace the VM, or to buy it again. Defaults to C(gpufleet_allow_replace), then to false.
        type: bool
      gpu_vm_create_before_destroy:
        description: In a replacement, keep the old VM until the new one answers.
        type: bool
      gpu_vm_on_failure:
        description: What becomes of a new VM that fails, misses its deadline, or has a faulty GPU.
        type: str
        choices: [terminate, keep]
      gpu_vm_most_rentals:
        description: How many VMs a run rents for one host, at the most, while each new one has a faulty GPU.
        type: int
        default: 3
      gpu_vm_settle_timeout:
        description: Seconds to look for a VM whose creation got no clear answer.
        type: raw
      gpu_vm_results:
        description: Absolute paths on the VM, which are copied and verified before it is taken away.
        type: list
        elements: str
        default: []
      gpu_vm_results_dir:
        description: Where on the controller they go, under the VM's name and id. Required with O(gpu_vm_results).
        type: path
      gpu_vm_missing_results:
        description: What to do about a declared path that does not exist, or a link to data outside those paths.
        type: str
        choices: [fail, skip]
        default: fail
      gpu_vm_known_hosts:
        description: The file for the VMs' host keys, in a directory that exists. Defaults to SSH's own.
        type: path
      gpu_vm_rebuild_lifetime:
        description: The lifetime of the VM that the playbook C(verify_rebuild) makes. Defaults to two hours.
        type: raw
      gpu_vm_connection:
        description: The provider's credentials and address, as its module's options. Defaults to the environment's.
        type: dict
        default: {}
      gpu_vm_fleet:
        description: The fleet's name. Defaults to C(gpufleet_name).
        type: str
      gpu_vm_journal:
        description: The journal's directory or URL. Defaults to C(gpufleet_journal).
        type: str
      gpu_vm_when_busy:
        description: What to do about running work. Defaults to C(gpufleet_when_busy), then to V(fail).
        type: str
        choices: [fail, wait, evict]
      gpu_vm_wait_timeout:
        description: The deadline for each task, in seconds or like V(20m). Defaults to C(gpufleet_wait_timeout), then to 1200.
        type: raw
