"""A VM's life, on each cloud and across several."""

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


class OnMachines(Scenario):
    def ready_profiles(self):
        return [vm.phase == "running" and vm.hardware_profile for vm in self.cloud.live_vms()]


class OnVerda(OnMachines):
    module = "verda_vm"
    small, large = "1L40S.20V", "8H100.80S.176V"

    def connect(self):
        self.cloud = self.bench.verda
        self.options["ssh_port"] = self.cloud.ssh_port


class OnLambda(OnMachines):
    module = "lambda_vm"
    small, large = "gpu_1x_a10", "gpu_8x_h100_sxm5"

    def connect(self):
        self.cloud = self.bench.lambda_ai
        self.options["ssh_port"] = self.cloud.ssh_port


class OnEc2(OnMachines):
    module = "ec2_vm"
    small, large = "g6e.2xlarge", "g6e.4xlarge"

    def connect(self):
        self.cloud = self.bench.aws.launches
        self.options["ssh_port"] = self.bench.aws.admit_ssh()


class Place(Scenario):
    """The cheapest cloud refuses, and the dearest is there for a run that gives up too soon on the second."""

    module = "_placed_vm"
    purchases = 1

    def prepare(self):
        self.clouds = _lyceum, verda, lambda_ai = self.bench.lyceum, self.bench.verda, self.bench.lambda_ai
        verda.settings.refused = {"8H100.80S.176V"}
        lambda_ai.settings.prices["gpu_8x_h100_sxm5"] = 20
        own = {"verda": {"location": "FIN-01"}, "lambda": {"ssh_port": lambda_ai.ssh_port}}
        self.options |= {"fleet": "research", "name": "train-01", "ssh_public_key": PUBLIC_KEY, "gpus": "8 x H100"}
        self.options |= {"providers": ["lambda", "verda", "lyceum"], "provider_options": own}
        self.options["settle_timeout"] = self.settle_timeout

    def billing(self):
        return {vm.id: vm.id for cloud in self.clouds for vm in cloud.live_vms()}

    def reached(self):
        # A cloud that does not answer is left out, so either of the two will do.
        return len(self.billing()) == 1


class Vm:
    """Goes before a cloud among a class's bases."""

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
# The reconciler is the same for all, so these take only the lives in which their own calls differ.
SCENARIOS += [
    type(life.__name__, (life, cloud), {}) for cloud in (OnVerda, OnLambda, OnEc2) for life in (Create, Terminate)
]
SCENARIOS.append(Place)
