"""A VM's life, on Lyceum and on Crusoe."""

from lab.crusoe.catalog import PROJECT_ID
from vm_driver import PUBLIC_KEY, idle

from crash.scenario import Scenario


class OnLyceum(Scenario):
    module = "lyceum_vm"
    small, large = "l40s", "h100"

    def connect(self):
        self.cloud = self.bench.lyceum

    def ready_profiles(self):
        return [vm.status == "ready" and vm.hardware_profile for vm in self.cloud.live_vms()]


class OnCrusoe(Scenario):
    module = "crusoe_vm"
    small, large = "l40s-48gb.1x", "h100-80gb-sxm-ib.8x"

    def connect(self):
        self.cloud = self.bench.crusoe
        self.options |= {"location": "us-east1-a", "ssh_port": self.cloud.ssh_port, "crusoe_project": PROJECT_ID}

    def ready_profiles(self):
        return [vm.state == "STATE_RUNNING" and vm.type for vm in self.cloud.live_vms()]


class Vm:
    """Goes before one of the two clouds among a class's bases."""

    def prepare(self):
        self.connect()
        self.options |= {"fleet": "research", "name": "train-01", "ssh_public_key": PUBLIC_KEY}
        self.options["settle_timeout"] = self.settle_timeout
        self.declare()

    def billing(self):
        return {vm.id: vm.id for vm in self.cloud.live_vms()}

    def existing(self):
        return self.converge(hardware_profile=self.small)["vm"]["id"]


class Create(Vm):
    purchases = 1

    def declare(self):
        # With a second candidate, a run that takes the first VM for lost has something more to buy.
        self.options |= {"hardware_profile": [self.small, self.large], "expires_after": "1h"}

    def reached(self):
        return self.ready_profiles() == [self.small]


class Replace(Vm):
    purchases, at_once = 1, 1

    def declare(self):
        self.options |= {"evidence": idle(self.existing()), "hardware_profile": self.large, "allow_replace": True}

    def reached(self):
        return self.ready_profiles() == [self.large]


class ReplaceNewFirst(Replace):
    at_once = 2

    def declare(self):
        super().declare()
        self.options["create_before_destroy"] = True


class ReplaceFaulty(Vm):
    purchases, at_once = 1, 1

    def declare(self):
        self.faulty = self.existing()
        self.options |= {"evidence": idle(self.faulty), "faulty_id": self.faulty, "allow_replace": True}
        self.options["hardware_profile"] = self.small

    def reached(self):
        return self.ready_profiles() == [self.small] and self.faulty not in self.billing()


class Terminate(Vm):
    def declare(self):
        self.options |= {"evidence": idle(self.existing()), "state": "absent"}

    def reached(self):
        return not self.cloud.live_vms()


class TerminateBusy(Vm):
    refusal = "train.py"

    def declare(self):
        self.options |= {"evidence": idle(self.existing()) | {"work": [self.refusal]}, "state": "absent"}

    def harmed(self):
        return self.ready_profiles() != [self.small]


SCENARIOS = [
    type(life.__name__, (life, cloud), {})
    for cloud in (OnLyceum, OnCrusoe)
    for life in (Create, Replace, ReplaceNewFirst, ReplaceFaulty, Terminate, TerminateBusy)
]
