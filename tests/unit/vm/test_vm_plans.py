"""The rules of a VM's life, on worlds that are slow or awkward to reach through a provider."""

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.marks import Mark
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait, steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._journal.ledger import (
    Attempt,
    Ledger,
    Observation,
    Phase,
    Status,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.vms import address_of
from ansible_collections.gpufleet.core.plugins.module_utils._vm.cloud import Hardware, Offer, State, Vm, epoch
from ansible_collections.gpufleet.core.plugins.module_utils._vm.label import Label, Terms, label_for
from ansible_collections.gpufleet.core.plugins.module_utils._vm.plan import plan_vm
from ansible_collections.gpufleet.core.plugins.module_utils._vm.records import PHASES
from ansible_collections.gpufleet.core.plugins.module_utils._vm.spec import Evidence, VmSpec, parse_lifetime
from ansible_collections.gpufleet.core.plugins.module_utils._vm.world import Note, VmWorld
from hypothesis import given, settings
from hypothesis import strategies as st

NOW = 1_800_000_000.0
SMALL, LARGE = Hardware("l40s", 1), Hardware("h100", 1)
SPEC = VmSpec(Mark("research", "", "train-01"), profiles=("l40s",), public_key="key")
IN_USE, UNUSED = Note(handed_over=True), Note()


def vm(vm_id, state=State.READY, hardware=SMALL, age=3600):
    return Vm(vm_id, state, state.value, "", NOW - age, hardware, "203.0.113.7")


def world(*made, found=(), **fields):
    """`made` pairs each VM of ours with its note. The journal knows nothing of those that are `found`."""
    vms = [*(each for each, _note in made), *found]
    attempts = tuple(
        Attempt(each.id, "org", vars(each.hardware), Status.HELD if note.handed_over else Status.CREATED, NOW, each.id)
        for each, note in made
    )
    seen = tuple(Observation(v.id, v.id, v.created, PHASES.get(v.state, Phase.PENDING), v.status, False) for v in vms)
    usual = {"offers": (Offer(SMALL, True, 1.19), Offer(LARGE, True, 2.79)), "answering": frozenset(v.id for v in vms)}
    notes = {each.id: note for each, note in made}
    return VmWorld(Ledger("org", NOW, 180, attempts, seen), {v.id: v for v in vms}, notes, **usual | fields)


def listed(seen, **declared):
    return [step for step in steps_in(plan_vm(replace(SPEC, **declared), seen)) if not step.quiet]


def ended(steps):
    return [step.change.id for step in steps if step.action == "terminate"]


def test_a_failed_successor_goes_and_the_old_vm_stays():
    seen = world((vm("old"), IN_USE), (vm("new", State.FAILED, LARGE, age=10), UNUSED))

    assert ended(listed(seen, profiles=("h100",), create_before_destroy=True)) == ["new"]


def test_the_old_vm_outlasts_its_successors_boot_even_without_wait():
    seen = world((vm("old"), IN_USE), (vm("new", hardware=LARGE, age=10), UNUSED), answering=frozenset())

    plan = plan_vm(replace(SPEC, profiles=("h100",), create_before_destroy=True, wait=False), seen)

    assert plan.index(Wait("VM train-01 (new) to have SSH on 203.0.113.7:22")) < len(plan) - 1
    assert ended(steps_in(plan[-1:])) == ["old"]


def test_a_split_replacement_waits_for_the_successor_only_in_its_first_phase():
    seen = world((vm("old"), IN_USE), (vm("new", hardware=LARGE, age=10), UNUSED), answering=frozenset())
    first = replace(SPEC, profiles=("h100",), create_before_destroy=True, replace_phase="create")

    assert plan_vm(first, seen)[-1] == Wait("VM train-01 (new) to have SSH on 203.0.113.7:22")
    assert not any(isinstance(stage, Wait) for stage in plan_vm(replace(first, wait=False), seen))
    with pytest.raises(FleetError, match=r"\(old\) stays"):
        plan_vm(replace(first, replace_phase="terminate"), seen)


@pytest.mark.parametrize(("ending", "needs"), [(None, ["allow_replace"]), ("released", [])])
def test_a_purchase_shows_the_consent_that_it_will_need_once_a_leaving_vm_has_gone(ending, needs):
    (create,) = listed(world((vm("old", State.TERMINATING), replace(IN_USE, ending=ending))))

    assert [consent.option for consent in create.consents] == needs


def test_a_rental_that_ended_as_declared_is_let_be_until_another_is_asked_for():
    seen = world((vm("old", State.TERMINATING), replace(IN_USE, ending="lost")))

    assert listed(seen) == []
    assert [step.action for step in listed(seen, allow_replace=True)] == ["create"]


def test_a_booted_vm_that_does_not_answer_is_given_up_only_while_it_is_new():
    def silent(age):
        return world((vm("a", age=age), UNUSED), answering=frozenset(), began_at=NOW, out_of_time=True)

    assert [step.action for step in listed(silent(age=5))] == ["terminate"]
    with pytest.raises(FleetError, match="It is kept, and may be billing"):
        listed(silent(age=3600))


def test_waiting_for_work_that_cannot_be_watched_is_refused_at_once():
    seen, declared = world((vm("a"), IN_USE)), {"state": "absent", "waits_for_work": True}

    with pytest.raises(FleetError, match=r"train\.py.*cannot see work end"):
        listed(seen, evidence=Evidence("a", NOW, ("train.py",)), **declared)
    assert ended(listed(seen, evidence=Evidence("a", NOW, ()), **declared)) == ["a"]


def test_of_twins_the_one_in_use_stays_and_two_in_use_fail_the_run():
    older, younger = vm("older", age=7200), vm("younger")

    assert ended(listed(world((older, UNUSED), (younger, UNUSED)))) == ["younger"]
    assert ended(listed(world((older, UNUSED), (younger, IN_USE)))) == ["older"]
    with pytest.raises(FleetError, match="each is billing: older, younger"):
        listed(world((younger, IN_USE), found=[older]))


def test_a_vm_that_counts_as_idle_shows_no_address():
    hosts = [world((vm("a"), note)).describe(vm("a"), "research", "x", "root")["host"] for note in (UNUSED, IN_USE)]

    assert hosts == [None, "203.0.113.7"]


ALIVE = st.sampled_from([state for state in State if state is not State.TERMINATED])
VMS = st.tuples(ALIVE, st.sampled_from([SMALL, LARGE]), st.builds(Note, st.booleans(), st.booleans()))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(VMS, max_size=3), st.sampled_from(["present", "stopped", "absent"]), st.booleans(), st.booleans())
def test_no_plan_takes_a_vm_in_use_unguarded_or_buys_beside_one_that_fits(vms, state, new_first, late):
    made = [(vm(f"vm-{n}", phase, hardware, age=1000 + n), note) for n, (phase, hardware, note) in enumerate(vms)]
    seen = world(*made, out_of_time=late, answering=frozenset())
    try:
        steps = listed(seen, state=state, create_before_destroy=new_first)
    except FleetError:
        return

    for step in (step for step in steps if step.action in ("terminate", "stop")):
        note = seen.notes[step.change.id]
        assert step.busy or not note.handed_over
        assert not (step.action == "terminate" and note.protected and note.handed_over)
    if any(each.hardware == SMALL and each.state is not State.TERMINATING for each, _note in made):
        assert "create" not in [step.action for step in steps]


@pytest.mark.parametrize(
    ("public", "host"),
    [
        ({"type": "dynamic", "address": "203.0.113.7"}, "203.0.113.7"),
        ({"type": "dynamic", "address": ""}, None),
        (None, "172.27.0.4"),
    ],
)
def test_a_private_address_is_used_only_where_no_public_one_is_coming(public, host):
    addresses = {"private_ipv4": {"address": "172.27.0.4"}, "public_ipv4": public}

    assert address_of({"network_interfaces": [{"ips": [addresses]}]}) == host


@pytest.mark.parametrize("name", ["train-01", "7", "Träin/{{ x }}", "x" * 200, "---"])
def test_any_name_gives_a_label_that_the_strictest_provider_takes(name):
    text = label_for(Mark("research", "", name), "0123456789abcdef", Terms(protected=True, lifetime=86400))

    assert len(text) <= 63
    assert text.replace("-", "").isalnum()
    assert "a" <= text[0] <= "z"
    label = Label.parse(text)
    assert (label.token, label.terms) == ("0123456789ab", Terms(True, 86400))
    assert (label.marks("research", name), label.marks("other", name)) == (True, False)


def test_times_and_lifetimes_as_they_are_written():
    assert epoch("2027-01-15T08:00:00.25") == epoch("2027-01-15T09:00:00.250000000+01:00") == NOW + 0.25
    assert [parse_lifetime(text) for text in (None, "never", "90s", "1.5h", "2D")] == [None, 0, 90, 5400, 172800]
