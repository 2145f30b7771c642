---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-25"
    changes:
      release_summary: >-
        The first release. It has GPU pools on EKS, AKS with OSMO, and Crusoe; VMs on Lyceum and Crusoe; pinned drivers
        and toolkits; taints and the GPU Operator; approved plans, an audit, and templates for AWX.
  0.2.0:
    release_date: "2026-12-31"
    changes:
      release_summary: >-
        The defaults keep the promises through ordinary edits, ordinary jobs and a second operator. GPUs are tested under
        load, and faulty ones are repaired. Pools can be on GKE or come from a Terraform state, and VMs come from the
        cheapest of five clouds. A run is quicker, shows only what the inventory uses, and ends with one summary of
        changes, cost, GPUs and next steps. Journal records, marks, baselines, saved plans and result manifests of 0.1.0
        open unchanged. To upgrade, install ``requirements.txt`` again, take the steps under the breaking changes, and
        read the plan of ``site.yml --check`` before the first real run. Upgrade every controller together, because
        0.1.0 does not recognise a VM that 0.2.0 has named.
      breaking_changes:
        - >-
          With no journal set, a cluster's purchases are recorded in that cluster, in the namespace
          ``gpufleet-journal``. Grant the rights in ``docs/iam.md``, and run ``site.yml`` once on each machine that has
          records in ``~/.local/state/gpufleet/journal``. It carries them over.
        - >-
          With no journal set, no VM and no reservation outside a cluster is bought. Set ``gpufleet_journal`` to a place
          that every operator uses, or to a directory if there is only one machine.
        - >-
          A relative journal path starts in the directory where Ansible is run. Run ``site.yml`` once from there before
          you reinstall the collection, so that records inside the collection are carried over.
        - >-
          Every pod is work unless it is known to be harmless, so a Job without a GPU now makes its node busy. So does a
          process on another vendor's GPU, or one that is writing a VM's declared result. To go ahead, use
          ``when_busy`` with ``wait`` or ``evict``.
        - >-
          An approval names a pod by its uid, and a process by its start. A plan that was saved with jobs at risk must
          be made again.
        - >-
          A GPU pool on EKS neither expires nor drifts its nodes. The next ``site.yml`` changes existing pools and
          replaces no node. Nodes that run already keep their expiry, and the run names them. For Karpenter's own
          behaviour, set ``long_jobs`` to false.
        - >-
          A change of the GPU stack cordons the GPU nodes until its rollout is over. The next ``site.yml`` gives the
          operator and Node Feature Discovery a toleration for that. If you set their tolerations in
          ``gpu_stack_values``, add ``node.kubernetes.io/unschedulable``.
        - >-
          A removal takes only the objects and Helm releases that the fleet made or adopted. Run ``site.yml`` before the
          next teardown: it adopts what 0.1.0 made. For anything else, pass ``gpu_stack_allow_adopt``.
        - >-
          An AKS or OSMO pool without the fleet's mark is not removed, and changing an AKS pool no longer marks it. Run
          once with ``aks_allow_adopt`` to mark the declared pools. The role ``osmo`` takes ``osmo_allow_adopt``.
        - >-
          The role ``aks`` notes renamed and unmarked pools in the journal, which by default is in the cluster. Grant
          the rights in ``docs/iam.md``.
        - >-
          A purchase is refused while something that is no longer declared could be the same thing. Use ``moved_from``,
          remove the old one, or pass ``gpufleet_allow_duplicate``.
        - >-
          A Capacity Block that no pool selects is neither bought nor extended by the role ``eks``. Name it in a pool's
          ``reservation.capacity_block``, or buy it with the module ``ec2_capacity_block``.
        - >-
          Adopting a Karpenter pool buys no reservation unless one is declared. Declare ``reservation`` if you want one.
        - >-
          An unknown variable under the prefix of one of the roles, such as ``gpu_vm_outputs``, stops the run. Correct
          it, or give your own variable another prefix.
        - >-
          A cluster's group decides its provider, and pools on a host of ``gpu_clusters`` are refused. Move the host to
          its provider's group.
        - >-
          The playbooks set no facts from your variables. If your own tasks relied on a tidied value, read it with the
          lookup ``gpufleet.core.setting``.
        - >-
          ``gpufleet_require_approval`` holds for ``pin_driver``, ``reap`` and ``verify_rebuild``. Plan the first two as
          you do ``site``, or set the variable to false for those runs.
        - >-
          Ending a VM that has booted needs ``evidence`` even if no run handed it over. The role collects that. With
          the modules alone, pass it or ``when_busy=evict``.
        - >-
          Each playbook is one play, which includes only the roles that a host needs. ``--tags`` and ``--skip-tags``
          work as before, but ``--list-tags``, ``--list-tasks`` and ``--start-at-task`` no longer see the roles' tasks.
          To resume a run, run it again.
        - >-
          In the playbooks a host that cannot be reached counts as failed, so that the run still ends with its summary.
          The exit status is then 2 and not 4. Scripts should test for any status but 0.
        - >-
          A failed canary stops the roll, and no longer the rest of ``site``, which goes on to the clusters. To keep the
          two apart, run ``--tags hosts`` first.
        - >-
          The helpers of the roles are gone or private. They were the modules ``check_inventory``, ``fleet_audit``,
          ``fleet_plan``, ``gpu_report``, ``gpu_vm_files``, ``gpu_vm_step``, ``nvidia_host_verdict``
          and ``rolling_step``, and the lookups ``clean_form`` and ``cluster``. Use the role or the playbook that called them.
        - >-
          The VM modules have no option ``preview``. Give the task ``check_mode: true``, and read ``plan``.
        - >-
          Kubernetes' own library reads every kubeconfig. Install ``requirements.txt`` on a controller that got by
          without the package ``kubernetes``.
        - >-
          The GPU Operator's CDI is switched off where containerd 1 would not hand a pod its GPU, and the stack tolerates
          the taints of GPU pools. The next ``site.yml`` may therefore upgrade the stack, as ``when_busy`` allows. If
          your containerd has CDI on, set ``cdi.enabled`` in ``gpu_stack_values``.
        - >-
          An EKS pool whose reservation names a ``p`` type may launch that category, also as Spot and On-Demand. To
          limit it, set ``instance_categories`` and ``gpu_limit``.
        - >-
          A misspelt instance type is an error, even with a fallback. Correct it, or upgrade botocore if the type is new
          and the Region does not offer it.
        - >-
          CRI-O is not set up where NVIDIA's runtime would find neither ``runc`` nor ``crun``. Link one into
          ``/usr/local/bin``.
        - >-
          In the playbooks, a relative path in ``gpu_stack_manifests`` starts where Ansible is run. It used to start
          inside the collection.
        - >-
          The rights in ``docs/iam.md`` are now roles to apply. Add ``patch`` on test pods, ``delete`` on NodeClaims and,
          for a capacity reservation group, its ``write`` action.
        - >-
          A cluster's GPU test covers every node of a pool, with all its free GPUs, and judges their health as on a host.
          A node that used to pass may now fail. ``validate_cluster_ignore_health`` leaves checks out.
        - >-
          Xid 63 and 94 only warn. More Xids and SXids, a GPU that the PCI bus has and the driver lacks, a link that is
          down and an unlicensed vGPU now fail a host. ``validate_host_xid_actions`` gives a code another action.
        - A declared ``validate_host_workload_image`` that no engine can run fails the host. Unset it for that host.
        - >-
          ``validate``, ``validate_hosts``, ``verify_rebuild``, and ``site`` and ``pin_driver`` on what they change, run
          a load test of up to 30 seconds on idle GPUs. On clusters it pulls a second image, and leaves its result in an
          annotation. Set ``validate_host_level`` and ``validate_cluster_level`` to ``report`` to go without.
        - >-
          A VM that a run has just rented is given back if a GPU is faulty, and another is rented, up to three in all.
          Set ``gpu_vm_on_failure`` to ``keep`` to keep the first.
        - A job step of Slurm counts as work on a host, even before it opens a GPU. ``when_busy`` decides as for other work.
        - >-
          The prefixes ``gke_`` and ``gpu_repair_`` now belong to roles, so rename any variable of your own that has one.
        - >-
          The GPU stack recognises GKE's nodes, and installs no chart where GKE runs its own device plugin.
          ``gpu_stack_platform`` overrides that.
        - >-
          Under AWX, build the image again, copy ``awx/`` into your project again and import ``import.yml``. That brings
          the new templates, and the credential types for Verda, Lambda and HCP Terraform.
      minor_changes:
        - "``site``, ``teardown`` and ``reap`` name what the fleet still pays for and no longer declares."
        - "``moved_from``, ``gpu_vm_moved_from`` and ``gpufleet_moved_from`` keep a resource under a new name."
        - A VM's name carries its lifetime and protection. The next run renames existing VMs on Lyceum.
        - A refusal names a pod's owner, and a process's user, command, GPU and age.
        - >-
          The role ``gke`` and the group ``gke_clusters`` keep GKE node pools and their reservations. They need
          ``google-auth``, and the role for Google Cloud in ``docs/iam.md``.
        - >-
          The playbook ``import_terraform`` writes an inventory for the Karpenter, AKS, GKE and Crusoe pools in a
          Terraform or OpenTofu state, and the ``removed`` blocks that make Terraform let go.
        - An EKS pool with ``keep_spec`` and ``node_class`` is adopted as it is, so no node is replaced.
        - >-
          ``site`` tests no GPU on a cluster where it only adopted pools. A step that only marks a Crusoe pool is called
          ``adopt``.
        - The journal can live in a workspace of HCP Terraform, ``hcp://ORGANIZATION/WORKSPACE``.
        - >-
          VMs can be rented on EC2, Verda and Lambda. With ``gpu_vm_gpus`` and ``gpu_vm_providers`` a request goes to
          the cheapest of several clouds, and the playbook ``offers`` lists them. For EC2, add the three statements
          about VMs in ``docs/iam.md`` to the policy.
        - >-
          Plans and the audit price AKS pools, EC2 Spot and pools that scale. For Spot, allow
          ``ec2:DescribeSpotPriceHistory``. ``gpufleet_prices`` declares the rest, ``gpufleet_max_hourly_cost`` is a
          ceiling for the fleet, and ``gpufleet_audit_group_by`` adds the spend up by a tag.
        - >-
          ``nvidia_driver_allow_uninstall`` replaces a driver from NVIDIA's ``.run`` installer with packages. A VM that
          the same run has rented needs no consent for that, or to reboot into its driver.
        - >-
          ``gpu_vm_ssh_public_keys`` lets several people into a VM, and the summary has its ``ssh`` command.
        - The module ``nvidia_load_test`` and the level ``load`` check each GPU's memory, answers, speed and links.
        - The level ``dcgm`` pins and runs NVIDIA's own diagnostics.
        - >-
          The playbook ``repair`` resets, reboots or replaces faulty hosts, VMs and nodes. For AKS pools, add the action
          ``agentPools/deleteMachines/action`` to the Azure role.
        - AWX has templates for the load test and for repair.
        - The audit shows the last load tests, and writes Prometheus metrics. ``ops/`` has alert rules, timers and a CI job.
        - Each finding of health has its evidence and an action, and each GPU a verdict. An old alarm clears.
        - Pools on EKS, AKS, GKE and Crusoe take ``time_slicing`` and ``mig_profile``.
        - >-
          An EKS pool takes ``labels``, ``taints``, ``efa``, ``fsx`` and a Bottlerocket ``ami_alias``. For ``fsx``, allow
          ``fsx:DescribeFileSystems`` and the rights on volumes in ``docs/iam.md``.
        - AKS pools take ``subnet_pool_key``, ``max_surge``, ``max_unavailable`` and ``undrainable_node_behavior``.
        - An AKS pool is deleted to be made again only after Azure has accepted an empty copy of the new one.
        - The toolkit has the engines ``k3s`` and ``rke2``, and a CDI specification follows a change of MIG.
        - Crusoe takes a service account, and a VM its ``transport_partition_id``.
        - A real run prints each step once, in the past tense. A host that it left alone is not counted as changed.
        - The summary gives the cost an hour and a month. An unknown price is called unknown.
        - An inventory's error is printed once, with its host and key. A key at the wrong indentation is named as that.
        - A module's refusal has the fields ``refused`` and ``needs``, so that a playbook need not read its message.
        - A saved plan's steps have the new fields ``name``, ``job_ids`` and ``makes_host``.
        - The role ``rolling`` takes its batches itself, and so works in a linear play of your own.
        - "``docs/first-run.md`` is a first walk-through, with your own inventory in the lab."
        - >-
          A converged host takes one module execution, and so do all of a cluster's converged pools. ``docs/benchmarks.md``
          has the times.
      bugfixes:
        - Removing a CustomResourceDefinition together with its objects no longer fails now and then with a 404.
        - With pipelining, a host that lacks Python is no longer now and then reported as unreachable.
        - A proxy's 404 page no longer passes for a kind that the cluster lacks, which could hide a job or skip a removal.
        - "``k8s_manifests`` refuses to remove an object under an ``apiVersion`` that is no longer served. It used to report success and leave it. Set the version that the message names."
        - A static EKS pool's shrink waits for its reservation to free the slots. It could fail and leave them billing.
        - A GPU test no longer fails for an empty node that an autoscaler removes before its test begins.
        - A rental that ended as declared no longer fails later runs.
        - A pod that is stuck terminating, or that tolerates the cordon, no longer holds up a drain or a pool's removal.
        - A manifest that loosens a Karpenter pool's budgets goes through ``when_busy``.
        - No reservation is bought that any requirement or limit of its pool rules out.
        - No Capacity Block is bought that is shorter than ``duration_hours``.
        - A virtualenv no longer keeps a VM billing, and links to data that is not saved are always named.
        - A GPU test removes a node that it launched and that never initialised.
        - A purchase whose record was slow to reach the journal is recorded again, so it never goes out under a lapsed lease.
        - A redirect to a malformed address is reported as the service's error, not as a traceback.
        - A VM is not ended for a successor whose ``image`` its cloud lacks, or on EC2 does not fit ``disk_gib``.
        - A Crusoe pool shrinks by the VMs that the run chooses, idle ones first. It used to drain all and free none.
        - Driver branch 620 installs on NVSwitch hosts, and Amazon Linux 2023 on Arm finds NVIDIA's repository.
        - An installation brings the kernel's own compiler, and a repository's renewed key is fetched.
        - An engine that cannot read CDI 0.7 gets the older format.
        - containerd's ``nvidia`` runtime copies the default runtime, and containerd 2's files are edited where it counts.
        - Under Helm 4, an edit of the ClusterPolicy no longer blocks upgrades. A hook that never ends is named.
        - The stack waits for a driver that an NVIDIADriver rolls out, and names a node that the operator gave up.
        - An OSMO override that OSMO would fail on is refused, or else undone. A CPU pool refuses a request for a GPU.
        - A Spot pool's removal ignores workflows that cannot run on it, and ``evict`` cancels the pool's own.
        - The overflow test works on a pool that has a node, and old nodes stay until an edited class is Ready.
        - AKS pools can be made on a cluster with pod subnets.
        - A Capacity Block shows its size before it begins, and a slow payment or an early ``extend_to`` fails no run.
        - A GB10, which reports no memory, passes. A node that shares its GPUs is not busy for one share.
        - A drain outlasts a namespace that is being deleted.
        - Under AWX, a relative path to manifests or a tfvars file starts at the project's root.
        - On every provider, a machine that Kubernetes does not show counts as busy.
        - A plan that could not be made for every host no longer says that it can be applied.
        - A kubeconfig that is given on one line, or in base64, is no longer quoted in an error. A syntax error has its line.
        - A baseline and a public key may begin with a byte-order mark.
        - One of our variables that is written in capitals gets a warning. It used to be ignored.
    modules:
      - name: ec2_vm
        description: Hold exactly one GPU VM on EC2
        namespace: ""
      - name: ec2_vm_info
        description: List a fleet's GPU VMs on EC2
        namespace: ""
      - name: gke_node_pools
        description: Keep the node pools of a GKE cluster, and their reservations
        namespace: ""
      - name: gke_node_pools_info
        description: List the node pools of a GKE cluster, and their reservations
        namespace: ""
      - name: gpu_offer_info
        description: List the GPU VMs that several clouds offer, cheapest first
        namespace: ""
      - name: lambda_vm
        description: Hold exactly one GPU VM on Lambda
        namespace: ""
      - name: lambda_vm_info
        description: List a fleet's GPU VMs on Lambda
        namespace: ""
      - name: nvidia_load_test
        description: Prove under load that a host's GPUs compute right, and are as fast as their kind
        namespace: ""
      - name: verda_vm
        description: Hold exactly one GPU VM on Verda
        namespace: ""
      - name: verda_vm_info
        description: List a fleet's GPU VMs on Verda
        namespace: ""
    plugins:
      lookup:
        - name: setting
          description: Read one of the collection's variables in its clean form
          namespace: null
