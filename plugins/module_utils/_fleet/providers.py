"""The registry of providers that sell GPUs: the VM clouds, and who lists each provider's holdings."""

from __future__ import annotations

from .._journal.holdings import Surveyor
from .._providers.aws.karpenter.holdings import EksSurveyor
from .._providers.aws.vms.cloud import Ec2Cloud
from .._providers.azure.pools.holdings import AksSurveyor
from .._providers.crusoe.pools.holdings import CmkSurveyor
from .._providers.crusoe.vms import CrusoeCloud
from .._providers.google.pools.holdings import GkeSurveyor
from .._providers.lambda_ai.vms import LambdaCloud
from .._providers.lyceum.vms import LyceumCloud
from .._providers.verda.vms import VerdaCloud
from .._vm.cloud import Cloud
from .._vm.holdings import VmSurveyor

CLOUDS: dict[str, type[Cloud]] = {
    cloud.provider: cloud for cloud in (LyceumCloud, CrusoeCloud, VerdaCloud, LambdaCloud, Ec2Cloud)
}
SURVEYORS: dict[str, Surveyor] = {
    surveyor.provider: surveyor
    for surveyor in (EksSurveyor(), AksSurveyor(), CmkSurveyor(), GkeSurveyor(), *map(VmSurveyor, CLOUDS.values()))
}
# For each kind of journal record that stands for a purchase: its provider, and the kind of holding that it buys.
RECORD_KINDS = {
    record: (provider, kind) for provider, each in SURVEYORS.items() for record, kind in each.record_kinds.items()
}
