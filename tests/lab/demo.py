"""`make demo`: takes a fleet from its plan to its teardown, and checks each step against the stand-ins' books."""

from __future__ import annotations

from pathlib import Path

from lab.ansible import Run
from lab.cluster.api import is_deleting, name_of
from lab.fleet import Lab
from lab.system import LabError


def run(lab: Lab, inventory: Path) -> None:
    aws, cluster = lab.aws, lab.cluster()
    crusoe, (cmk,) = lab.crusoe, lab.add_cmk_clusters(inventory)
    azure, osmo, aks = lab.azure, lab.osmo, lab.add_aks_cluster(inventory)
    lyceum, vm_hosts = lab.lyceum, lab.add_gpu_vms(inventory)
    services = (aws, cluster, azure, osmo, aks, crusoe, cmk, lyceum, lab.verda, lab.lambda_ai)
    sold_out, failing, _available = aws.zones
    aws.ec2.set_capacity("none", zone=sold_out)
    aws.ec2.set_capacity("failed", zone=failing)
    print(
        f"\nThe fleet of inventories/lab/hosts.yml has clusters on EKS, AKS and Crusoe"
        f"{', a rented VM and two hosts' if vm_hosts else ''}. None of it has a GPU that works yet."
        f"\nTo make things harder, EC2 has no capacity in {sold_out}, and a reservation in {failing} will fail."
        "\nThe cheapest cloud for the VM turns out to be sold out, and the next one's reply will be lost."
        "\nEach line that begins with 'verified' was checked against the stand-ins' own books."
    )

    def play(title: str, story: str, *arguments: str, in_full: bool = False, fails: bool = False) -> Run:
        print(f"\n=== {title}\n{story}\n\n$ ansible-playbook {' '.join(arguments)}", flush=True)
        for service in services:
            service.forget_calls()
        outcome = lab.ansible.playbook(arguments[0], inventory, *arguments[1:], echo=in_full)
        if not in_full:
            print(outcome.output if outcome.rc and not fails else _summary_of(outcome), flush=True)
        for service in (cluster, azure, aks, crusoe, cmk):
            service.raise_crashes()
        if bool(outcome.rc) != fails or not outcome.recap:
            raise LabError(f"the playbook ended with the status {outcome.rc}")
        return outcome

    def verify_no_write() -> None:
        writes = [call for service in services for call in service.writes()]
        _verify("no cloud, API server or OSMO logged a write", not writes, writes)

    plan = play("1. Plan", "First we ask what a run would do, and what that would cost.", "site.yml", "--check")
    _verify("there are changes to make", plan.changed > 0, plan.recap)
    verify_no_write()
    _verify("the journal is empty", not any(lab.ansible.journal.rglob("*")), lab.ansible.journal)

    story = "Now it buys the capacity, pins the hosts and tests every GPU. This is all that the run prints."
    lost_reply = lyceum.drop_reply("create_vm")
    built = play("2. Build", story, "site.yml", in_full=True)
    held = aws.ec2.live_reservations()
    _verify("EC2 holds exactly one reservation, and it is active", [each.state for each in held] == ["active"], held)
    on_it = [instance for instance in aws.ec2.instances.values() if instance.reservation in held]
    _verify(f"the test pod's node ran on it, in {held[0].zone}", bool(on_it), aws.ec2.instances)
    states = {name: pool.state for name, pool in azure.pools.items()}
    _verify("AKS has the pool gpu beside its own", states == dict.fromkeys(("system", "gpu"), "Succeeded"), states)
    osmo.submit("training", gpus=1)
    node = aks.wait_for("Pod", "training")["spec"]["nodeName"]
    _verify("a workflow in OSMO's default pool runs on it", node in azure.pools["gpu"].machines, node)
    osmo.finish("training")
    sizes = [len(pool.instances) for pool in crusoe.pools]
    _verify("Crusoe holds exactly one pool, of two instances", sizes == [2], sizes)
    taints = [[taint["key"] for taint in node["spec"].get("taints", [])] for node in cmk.list("Node")]
    _verify("both of its nodes have the GPU taint", taints == [["nvidia.com/gpu"]] * 2, taints)
    if vm_hosts:
        refusals = [call.error for call in lab.verda.calls("create_vm")]
        _verify("Verda refused, and Lyceum's reply was lost", bool(refusals and lost_reply.fired), refusals)
        counts = [len(each.live_vms()) for each in (lab.verda, lyceum, lab.lambda_ai)]
        _verify("the three clouds hold exactly one VM between them, at Lyceum", counts == [0, 1, 0], counts)
        [vm] = lyceum.live_vms()
        host = vm_hosts.host_of(vm)
        _verify("its driver is held", any("nvidia" in name for name in host.holds()), host.holds())
        rows = [(row["count"], row["driver_version"]) for row in built.result["rows"] if row["host"] == "train-01"]
        _verify("its two GPUs were validated on the declared driver", rows == [(2, "580.178.04")], rows)
        host.run("echo 'loss 0.02' > /home/lyceum/training.log")

    again = play("3. Run it again", "A second run must find nothing to do, and buy nothing.", "site.yml")
    _verify("changed=0 on every host", again.changed == 0, again.recap)
    verify_no_write()

    bad, good = sorted(map(name_of, cmk.list("Node")))
    job = cmk.run_job(node=good, gpus=8)
    cmk.kubelet.settings.load_faults[bad] = {"wrong-product": 5}
    slow = next((host for host in lab.hosts.hosts if host.name == "gpu02"), None) if vm_hosts else None
    if slow:
        slow.plant({"slow": 3}, until="reset")
    story = (
        f"A job now runs on the Crusoe node {good}. A GPU of its neighbour begins to give wrong products"
        f"{', and one of gpu02 loses 40% of its speed' if slow else ''}. nvidia-smi shows nothing amiss."
    )
    found = play("4. Find bad GPUs", story, "gpufleet.core.validate", fails=True)
    errors = {task["host"]: task["result"]["msg"] for task in found.tasks if task["result"]["failed"]}
    for host, error in errors.items():
        print(f"{host}: {error}")
    _verify("the load test found those, and nothing else", set(errors) == {"training", *["gpu02"] * bool(slow)}, errors)

    story = "The repair takes each out of service, tries the lightest cure that it has, and tests again."
    consent = ("-e", "gpufleet_allow_replace=true", "-e", f"gpu_repair_report_dir={lab.directory / 'reports'}")
    play("5. Repair", story, "gpufleet.core.repair", *consent)
    nodes = {name_of(node): node["spec"].get("unschedulable") for node in cmk.list("Node")}
    _verify(
        "the pool has two open nodes, and the bad one is gone",
        list(nodes.values()) == [None] * 2 and bad not in nodes,
        nodes,
    )
    running = cmk.get("Pod", name_of(job))
    _verify(
        "the job ran on", running["metadata"]["uid"] == job["metadata"]["uid"] and not is_deleting(running), running
    )
    if slow:
        resets = slow.run("cat /etc/lab/resets").split()
        _verify("only GPU 3 of gpu02 was reset", [each[-2:] for each in resets[1:]] == ["03"], resets)
    cmk.delete("Pod", name_of(job), gracePeriodSeconds=0)

    story = "At the end it saves what is on the VM, and stops every bill."
    play("6. Tear down", story, "gpufleet.core.teardown", "-e", "gpufleet_confirm=research")
    billing = [*aws.ec2.live_reservations(), *aws.ec2.live_instances()]
    _verify("EC2 has no reservation and no instance left", not billing, billing)
    kept = [*azure.pools, *azure.subnets, *osmo.pools]
    _verify("AKS and OSMO have only what they began with", kept == ["system", "snet-aks", "default"], kept)
    _verify("Crusoe has no pool left", not crusoe.pools, [pool.fields for pool in crusoe.pools])
    if vm_hosts:
        _verify("Lyceum has no VM left", not lyceum.live_vms(), lyceum.live_vms())
        saved = [path.read_text() for path in vm_hosts.results.rglob("training.log")]
        _verify("the VM's results reached the controller first", saved == ["loss 0.02\n"], saved)
    kinds = ("NodePool", "EC2NodeClass", "NodeClaim", "Node", "Pod")
    # A DaemonSet's pod outlives its node until Kubernetes collects it.
    items = (item for each in (cluster, cmk) for kind in kinds for item in each.list(kind))
    left = [f"{i['kind']} {i['metadata']['name']}" for i in items if i["metadata"].get("namespace") != "kube-system"]
    _verify("the clusters have no pool, class, claim, node or pod left", not left, left)


def _summary_of(run: Run) -> str:
    before, _title, summary = run.stdout.partition("TASK [Summary]")
    lines = summary.partition("\nok: [")[0].splitlines()[1:]
    return "\n".join([f"(the summary, after {len(before.splitlines())} lines of tasks)", *lines, ""])


def _verify(claim: str, holds: bool, evidence: object) -> None:
    if not holds:
        raise LabError(f"expected that {claim}, but found: {evidence}")
    print(f"verified: {claim}", flush=True)
