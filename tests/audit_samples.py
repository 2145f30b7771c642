"""Readings as the audit's modules return them, and a whole fleet of them."""

from datetime import UTC, datetime

from ansible_collections.gpufleet.core.plugins.plugin_utils._audit import model, report
from ansible_collections.gpufleet.core.plugins.plugin_utils._inventory.providers import CLUSTER_PROVIDERS, VM_PROVIDERS
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.aws.audit import AuditedEks
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.azure.audit import AuditedAks
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.crusoe.audit import AuditedCmk
from ansible_collections.gpufleet.core.plugins.plugin_utils._roles.audit_inventory import AuditScope
from host_variables import settings

TITLES = {each.name: each.title for each in (*CLUSTER_PROVIDERS, *VM_PROVIDERS.values())}
NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
SOON, LATER = "2027-03-01T18:00:00Z", "2027-03-09T18:00:00Z"
PIN, OLD = "580.178.04", "580.105.08"
DOWN = {"failed": True, "msg": "No answer from the service."}
GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
XID = "GPU 0000:3b:00 logged Xid 79 since the boot: that it fell off the bus. Reboot."


def audited(prices=None, **members):
    return report.audit(model.Fleet(**members, titles=TITLES), model.Tally(NOW, 24, prices or {}))


def scope_of(variables, audited, clusters=(), vms=(), hosts=(), readings=None):
    """The audit's view of hosts with these variables."""
    return AuditScope(
        lambda name: settings(variables[name]),
        lambda name: (readings or {}).get(name, {}),
        audited,
        clusters,
        vms,
        hosts,
    )


def reservation(number="cr-1", name="gpu-inf", cluster="ml-east", fleet="research", count=2, idle=0, **fields):
    return {
        "id": number,
        "state": "active",
        "instance_type": "g6e.4xlarge",
        "availability_zone": "us-east-2a",
        "instance_count": count,
        "available_instance_count": idle,
        "reservation_type": "default",
        "end_date": None,
        "tags": {"gpufleet:fleet": fleet, "gpufleet:cluster": cluster, "gpufleet:name": name} if fleet else {},
        **fields,
    }


def claim(name="node-1", **fields):
    machine = {"instance_id": f"i-{name}", "instance_type": "g6e.4xlarge", "capacity_type": "on-demand"}
    life = {"reservation_id": None, "expires_at": None, "terminating": False}
    return {"name": name, "node": name, **machine, **life, **fields}


def pool(name="gpu-inf", ids=("cr-1",), claims=(), **fields):
    state = {"fleet": "research", "compute": "karpenter", "ready": True}
    return {"name": name, "reservation_ids": list(ids), "node_claims": list(claims), **state, **fields}


def node(name="gpu-1", **fields):
    fields = {"faults": [], "last_load_test": None, "in_repair": False} | fields
    return {"name": name, "ready": True, "gpus": 8, "gpu_capacity": 8, "taints": [GPU_TAINT], **fields}


def cluster(provider, host, readings, nodes=(), audited=True, declared=("gpu-inf",), **fields):
    readings = {"nodes": {"nodes": list(nodes)}, **readings}
    kind = {"eks": AuditedEks, "aks": AuditedAks, "cmk": AuditedCmk}.get(provider, model.Cluster)
    return kind(host, audited, readings, "research", provider, host, frozenset(declared), **fields)


def eks(pools=(), reservations=(), host="ml-east", readings=None, **fields):
    found = {
        "karpenter": {"pools": list(pools)},
        "reservations": {"reservations": list(reservations)},
        "prices": {"prices": {"g6e.4xlarge": 3.0}},
    }
    return cluster("eks", host, found | (readings or {}), **fields)


def aks(pools, served=None, **fields):
    size = {"vm_size": "Standard_NC40ads_H100_v5", "fleet": "research"}
    readings = {"aks": {"pools": {name: {**size, "node_count": count} for name, count in pools.items()}}}
    ours = [{"name": name, "fleet": "research", "cluster": "robotics"} for name in served or ()]
    readings["osmo"] = {"pools": [*ours, {"name": "default", "fleet": None, "cluster": None}]}
    return cluster("aks", "robotics", readings, **fields)


def vm(name, **fields):
    hardware = {"hardware_profile": "h100", "gpu_count": 8, "capacity_type": "on-demand"}
    life = {"status": "ready", "expires_at": None, "expired": False}
    return {"id": f"id-{name}", "name": name, **life, **hardware, **fields}


def vms(declared, listed, provider="lyceum", **fields):
    """The first host is the one that lists them."""
    prices = {("h100", 8, "on-demand"): 22.32}

    def priced(each):
        return each | {"hourly_cost": prices.get((each["hardware_profile"], each["gpu_count"], each["capacity_type"]))}

    found = {provider: listed if listed is DOWN else {"vms": list(map(priced, listed))}}
    return [model.Vm(name, True, found, "research", provider, name, read_by=declared[0], **fields) for name in declared]


def host(name="gpu01", loaded=PIN, reboot=None, gpus=None, kernel="6.8.0-1021", requested=False, **driver):
    pin = {"declared_version": PIN, "versions": [PIN], "held": True, "downloadable": True, "why_not": None, **driver}
    found = {"gpus": [{}] * 8, "driver_installed": True, "driver_version": loaded, "toolkit_version": "1.19.1"}
    found |= {"fingerprint": {"kernel": kernel}, "problems": [], "health": [], "last_load_test": None}
    found |= {"in_repair": False, "lost_gpus": [], **(gpus or {})}
    pins = {"driver": pin, "toolkit": None, "reboot_reason": reboot, "reboot_requested": requested}
    return model.Member(name, True, {"pins": pins, "gpus": found}, "research")


def load_test(tflops, health=()):
    gpu = {"index": 0, "uuid": "GPU-1", "name": "NVIDIA H100 80GB HBM3", "verdict": "passed", "memory_gb_s": 3000}
    status = "failed" if health else "passed"
    return {"at": SOON, "status": status, "health": list(health), "gpus": [gpu | {"tflops": tflops}]}


def journal(name="train-01", kind="lyceum-vm", scope=(), request=None, **fields):
    sent = {"id": f"id-{name}", "sent_at": SOON, "may_bill": True, "uncertain": False, **(request or {})}
    key = f"research/{kind}/{name}.json"
    entry = {"entry": key, "location": f"/j/{key}", "fleet": "research", "kind": kind, "scope": scope, "name": name}
    entry |= {"condition": "sound", "lease": None, "uncertain": sent["uncertain"], "requests": [sent], **fields}
    return model.Member("ml-east", readings={"journal": {"journal": "/j", "entries": [entry]}})


def large_fleet():
    """A thousand hosts, part of the way through a change of driver."""
    hosts = [host(f"gpu{number:04}") for number in range(1, 1001)]
    for number in range(900, 1000):
        hosts[number] = host(hosts[number].host, loaded=OLD, versions=[OLD])
    for number in range(880, 900):
        hosts[number] = host(hosts[number].host, loaded=OLD, reboot=f"the module {OLD} is still loaded")
    hosts[411] = host("gpu0412", gpus={"problems": [XID]})
    for number in range(100, 400):
        tflops = {207: 310, 333: 205}.get(number, 455 + number * 7 % 50)
        hosts[number] = host(hosts[number].host, gpus={"last_load_test": load_test(tflops)})
    hosts[76] = model.Member("gpu0077", readings={"pins": {"unreachable": True, "msg": "Connection timed out."}})
    spot = pool("gpu-batch", (), [claim(f"node-{number}", capacity_type="spot") for number in range(9)])
    clusters = [
        eks([pool(), spot], [reservation(count=16, idle=5)], declared=("gpu-inf", "gpu-batch")),
        aks({"h100": 6}, declared=("h100",)),
        cluster("cmk", "training", {"cmk": DOWN}),
    ]
    machines = vms(["train-01", "train-02"], [vm("train-01"), vm("train-02", expires_at=SOON), vm("scratch")])
    return audited({"Standard_NC40ads_H100_v5": 6.98}, clusters=clusters, vms=machines, hosts=hosts)
