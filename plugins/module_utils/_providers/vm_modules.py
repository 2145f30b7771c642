"""The entry points of a VM cloud's modules."""

from __future__ import annotations

from functools import partial

from .._core.deadline import Deadline
from .._core.module import FleetModule
from .._core.ssh_keys import misplaced_secrets
from .._core.values import Json
from .._vm.cloud import Cloud
from .._vm.info import AVAILABILITY_OPTIONS, INFO_OPTIONS, list_offers, read_fleet
from .._vm.reconciler import VmReconciler
from .._vm.spec import VM_OPTIONS, VmSpec
from .journals import open_journal


def vm_options(cloud: type[Cloud]) -> Json:
    return VM_OPTIONS | cloud.connection_options | cloud.vm_options


def run_vm_module(cloud: type[Cloud]) -> None:
    def reconciler(options: Json, deadline: Deadline) -> VmReconciler:
        spec = VmSpec.from_options(options)
        return VmReconciler(spec, cloud(options, deadline), open_journal(options, deadline), deadline)

    FleetModule(vm_options(cloud), misplaced_secrets).converge(reconciler)


def run_info_module(cloud: type[Cloud]) -> None:
    FleetModule(INFO_OPTIONS | cloud.connection_options).report(partial(list_vms, cloud))


def run_availability_module(cloud: type[Cloud], options: Json) -> None:
    module = FleetModule(AVAILABILITY_OPTIONS | options)
    module.report(lambda options, deadline: {"offers": list_offers(cloud(options, deadline), options)})


def list_vms(cloud: type[Cloud], options: Json, deadline: Deadline) -> Json:
    return read_fleet(cloud(options, deadline), open_journal(options, deadline), options, deadline)
