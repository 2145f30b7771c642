"""What a fleet no longer declares, and which purchases wait for that, on holdings written by hand."""

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.survey import rules
from ansible_collections.gpufleet.core.plugins.module_utils._journal.holdings import (
    BLOCK,
    POOL,
    RESERVATION,
    VM,
    Holding,
    Item,
    Member,
)
from ansible_collections.gpufleet.core.plugins.module_utils._vm.label import digest

G6E = "g6e.4xlarge"


def cluster(*items, **fields):
    return replace(Member("ml-east", "eks", "research", cluster="ml-east", scope="us-east-2", items=items), **fields)


def pool(name, hardware=G6E, **fields):
    return Item(POOL, name, buys=RESERVATION, hardware=(hardware,), **fields)


def reservation(name, **fields):
    held = Holding("eks", RESERVATION, "research", name, name, f"cr-{name}", "ml-east", "us-east-2", G6E)
    return replace(held, **fields)


def refusal(member, *holdings):
    leftovers = rules.undeclared([member], holdings)
    try:
        rules.check_fleet_move(member, leftovers)
        rules.check_purchases(member, holdings, leftovers)
    except FleetError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("member", "held"),
    [
        (cluster(pool("new", "p5.48xlarge")), reservation("old")),
        (cluster(pool("new"), pool("old")), reservation("old")),
        (cluster(pool("new")), reservation("old", bills=False)),
        (cluster(pool("new")), reservation("old", cluster="ml-west")),
        (cluster(pool("new")), reservation("old", fleet="prod")),
        (cluster(pool("new"), purge=True), reservation("old")),
        (cluster(pool("new"), allow_duplicate=True), reservation("old")),
        (cluster(pool("new", former_names=("old",))), reservation("old")),
    ],
    ids=["other hardware", "declared", "ended", "other cluster", "other fleet", "purged", "consent", "moved"],
)
def test_a_purchase_goes_ahead_beside_what_cannot_be_the_same_thing(member, held):
    assert refusal(member, held) == ""


@pytest.mark.parametrize(
    ("member", "held", "advice"),
    [
        (cluster(pool("new")), reservation("old"), "set moved_from: old"),
        (cluster(pool("new")), reservation("new", fleet="before"), "set gpufleet_moved_from"),
        (cluster(pool("new")), reservation("old", fleet="before", aliases=("new",)), "set gpufleet_moved_from"),
        (cluster(former_fleet="before"), reservation("old", fleet="before"), "Declare old again"),
    ],
    ids=["renamed", "fleet renamed", "moved, then fleet renamed", "fleet moved with a leftover"],
)
def test_a_refusal_names_the_leftover_and_the_way_out(member, held, advice):
    assert all(part in refusal(member, held) for part in (held.id, advice))


def test_a_vm_is_the_same_thing_at_another_provider():
    held = Holding("lyceum", VM, digest("research"), digest("a"), "a", "vm-1", hardware="l40s", spell=digest)
    member = Member("b", "crusoe", "research", items=(Item(VM, "b", buys=VM, hardware=("l40s-48gb.1x",)),))

    assert "set gpu_vm_provider to lyceum" in refusal(member, held)


def test_a_cluster_that_limit_leaves_out_has_no_leftovers():
    held = [reservation("old")]

    assert [rules.undeclared([cluster(in_play=each)], held) for each in (True, False)] == [held, []]
    assert rules.undeclared([], held) == held


def test_a_moved_pool_keeps_its_name_through_later_moves():
    held = [reservation("first", aliases=("second",))]

    assert rules.pool_names(cluster(pool("second")), held) == {"second": "first"}
    assert rules.pool_names(cluster(pool("third", former_names=("second",))), held) == {"third": "first"}
    assert rules.pool_names(cluster(pool("third", former_names=("never",))), held) == {}


def test_a_name_that_is_still_declared_cannot_be_moved_from():
    member = cluster(pool("old"), pool("new", former_names=("old",)))

    with pytest.raises(FleetError, match="old is declared twice"):
        rules.check_names(member, [member])


def test_a_block_that_no_pool_selects_may_stay_but_is_not_extended():
    held = [reservation("march", kind=BLOCK, end_date="2027-03-08T11:30:00Z")]
    block = Item(BLOCK, "march", buys=BLOCK)

    rules.check_blocks(cluster(block), held)
    with pytest.raises(FleetError, match="No pool would use"):
        rules.check_blocks(cluster(replace(block, extend_to="2027-03-09T00:00:00Z")), held)
