"""Taints and selectors as people write them."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.retire_plan import Retirement
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.selection import selector_text
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import Node
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.taints import Taint, TaintEdit, parse_taint
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    "written",
    [
        "a.io/b=true:NoSchedule",
        " a.io/b = true : noschedule ",
        {"key": "a.io/b", "value": True, "effect": "NO_SCHEDULE"},
    ],
)
def test_spellings_of_one_taint(written):
    assert parse_taint(written) == Taint("a.io/b", "true", "NoSchedule")


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["gpu=yes"], "needs an effect"),
        (["gpu:Never"], "needs an effect"),
        (["two words:NoSchedule"], "not a valid taint"),
        ([{"key": "gpu", "efect": "NoSchedule"}], "Did you mean 'effect'"),
        (["gpu=a:NoSchedule", "gpu=b:NoSchedule"], "two things"),
        (["gpu:NoSchedule", "gpu-"], "two things"),
    ],
)
def test_bad_taints(written, message):
    with pytest.raises(FleetError, match=message):
        TaintEdit.parse(written, present=True)


@pytest.mark.parametrize("selector", ["", " ", [], {}, None])
def test_an_empty_selector_never_means_every_node(selector):
    with pytest.raises(FleetError, match="every node"):
        selector_text(selector)


TAINTS = st.lists(
    st.builds(Taint, st.sampled_from("abc"), st.sampled_from(["", "x"]), st.sampled_from(["NoSchedule", "NoExecute"])),
    unique_by=lambda taint: (taint.key, taint.effect),
)


@settings(derandomize=True, max_examples=100, database=None)
@given(TAINTS, TAINTS, st.booleans())
def test_an_edit_is_idempotent_and_keeps_what_it_does_not_name(current, named, present):
    edit = TaintEdit.parse(map(str, named), present)

    once = edit.applied_to([taint.as_json() for taint in current])

    others = {taint for taint in current if not any(each.covers(taint) for each in named)}
    assert edit.applied_to(once) == once
    assert set(map(Taint.of, once)) == others | set(named if present else ())


def test_a_network_card_of_nvidias_is_no_gpu():
    allocatable = {"nvidia.com/gpu": "0", "nvidia.com/hostdev": "8", "nvidia.com/mig-1g.10gb": "2"}
    node = Node.parse({"metadata": {"name": "n", "resourceVersion": "1"}, "status": {"allocatable": allocatable}})

    assert (node.gpus, node.gpu_resources) == (2, ("nvidia.com/mig-1g.10gb",))


def test_a_machine_that_kubernetes_does_not_show_is_busy_even_if_a_stale_node_makes_up_the_count():
    nodes = [Node(name, {}, (), "1", "", True, False, False, 1) for name in ("a", "gone")]

    retirement = Retirement(nodes, pods=(), machines=("a", "b"), machine_of=lambda node: node.name)

    assert retirement.work() == ("whatever runs on machine b (Kubernetes does not show it)",)
