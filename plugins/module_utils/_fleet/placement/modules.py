"""What the modules that span providers do: hold a placed VM, list such VMs, and list the offers."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..._core.values import Json
from ..._providers.journals import open_journal
from ..._providers.vm_modules import vm_options
from ..._vm import market
from ..._vm.cloud import Hardware
from ..._vm.info import read_fleet
from ..._vm.reconciler import VmReconciler
from ..._vm.spec import VmSpec
from ..providers import CLOUDS
from .cloud import Placement

# Each of the others means something at one provider only.
PLACED_OPTIONS: Json = {
    name: rules
    for name, rules in vm_options(Placement).items()
    if name not in ("hardware_profile", "gpu_count", "id", "hourly_price")
}


def placed_vm(options: Json, deadline: Deadline) -> VmReconciler:
    spec = VmSpec.from_options(options)
    return VmReconciler(spec, Placement(options, deadline), open_journal(options, deadline), deadline, CLOUDS)


def list_placed(options: Json, deadline: Deadline) -> Json:
    placement = Placement(options, deadline)
    found = read_fleet(placement, open_journal(options, deadline), options, deadline)
    return found | {"unanswered": placement.unanswered()}


def list_offers(options: Json, deadline: Deadline) -> Json:
    """List the offers that have the GPUs, cheapest first. One that a filter rules out says so."""
    spec, placement = (
        VmSpec.of_choice(options),
        Placement(options | {"providers": options["providers"] or list(CLOUDS)}, deadline),
    )

    def is_wanted(hardware: Hardware) -> bool:
        return not spec.gpus or spec.is_about(hardware)

    offers = [each for each in placement.offers(is_wanted) if is_wanted(each.hardware)]
    if not offers and len(placement.unanswered()) == len(options["providers"] or CLOUDS):
        raise FleetError(
            f"No provider answers. {' '.join(f'{name}: {why}' for name, why in placement.unanswered().items())}"
        )
    offers = [
        each
        for each in offers
        if each.hardware.capacity_type in (spec.capacity_types or (each.hardware.capacity_type,))
    ]
    in_stock = {each.hardware: each.available if each.is_stock_known else None for each in offers}
    return {
        "offers": [
            each.hardware.fields()
            | {"gpu": str(each.hardware.gpu or each.hardware.gpu_name or "unknown"), "country": each.hardware.country}
            | {"available": in_stock[each.hardware], "hourly_cost": each.hourly_cost}
            | {"obstacle": each.reason if each.obstacle else None}
            for each in market.cheapest_first([market.judged(spec, offer) for offer in offers])
        ],
        "unanswered": placement.unanswered(),
    }
