"""What an approved plan covers, how it is stored, and how it reads."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.approval import Approval, inert
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.policy import Policy
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import (
    BILLABLE,
    DESTRUCTIVE,
    DISRUPTIVE,
    Choice,
    Consent,
    Step,
    steps_in,
)
from ansible_collections.gpufleet.core.plugins.module_utils._core.values import parse_time
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver import driver_plan, package_plan
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.spec import DriverSpec
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.gpus import KernelModule
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.host import Platform
from ansible_collections.gpufleet.core.plugins.module_utils._journal.ledger import Ledger, Observation, Phase
from ansible_collections.gpufleet.core.plugins.module_utils._kube.api import Kind
from ansible_collections.gpufleet.core.plugins.module_utils._kube.objects import Draft, apply_step
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.plan import BlockWorld, plan_block
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.spec import BLOCK_OPTIONS, BlockSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.ec2 import BlockOffering, Reservation
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.reconciler import OsmoReconciler
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.spec import OSMO_OPTIONS
from ansible_collections.gpufleet.core.plugins.plugin_utils._plan import document as _plan
from ansible_collections.gpufleet.core.plugins.plugin_utils._plan.session import (
    APPLYING,
    RECHECKING,
    Session,
    given_plan,
)
from ansible_collections.gpufleet.core.plugins.plugin_utils._plan.view import plan_text, validity

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SMALL, LARGE = Choice("1 x l40s", {"type": "l40s"}, 1.0), Choice("1 x h100", {"type": "h100"}, 3.0)
REPLACE = Consent("allow_replace", "Its disk goes.")
END = Step(
    "terminate", "VM a", "it differs", None, (DESTRUCTIVE,), consents=(REPLACE,), busy=("job 1",), resource_id="vm-1"
)
UPGRADE = Step("upgrade", "driver", "580 -> 595", None, (DISRUPTIVE,), after={"driver": "595"})
EVICT = Step("evict", "pod dns", "it runs there", None, (DISRUPTIVE,), incidental=True)


def buying(*choices):
    return Step("create", "VM a", choices[0].name, None, (BILLABLE,), choices[0].hourly_cost, choices=choices)


BUY = buying(SMALL, LARGE)


def noted(step, host="a", module="lyceum_vm", account="ours", **notes):
    policy = Policy(account=account)
    blank = {"hourly_saving": None, "test": False, "needs": policy.lacking(step), "unapproved": []}
    blank["makes_host"] = module == "lyceum_vm"
    return policy.entry_for(step) | {"host": host, "module": module} | blank | notes


def planned(*entries, failures=None):
    return _plan.parse_plan(
        json.dumps(_plan.build_plan("site", entries, failures or {}, NOW, timedelta(hours=1))), "the plan"
    )


def held_to(*steps, account="ours", when_busy="fail", **terms):
    approval = Approval(tuple(planned(*map(noted, steps))["steps"]), **terms)
    return Policy(approval=approval, account=account, when_busy=when_busy, granted=frozenset())


@pytest.mark.parametrize(
    "step",
    [
        BUY,
        buying(LARGE),
        buying(replace(SMALL, hourly_cost=3.0)),
        buying(SMALL, Choice("8 x b200", {}, 50.0)),
        replace(BUY, consents=(REPLACE,)),
        END,
        replace(END, busy=()),
        UPGRADE,
        EVICT,
        Step("label", "node n", "it lacks one"),
    ],
)
def test_the_plan_is_all_the_consent_that_its_steps_need(step):
    assert held_to(BUY, END, UPGRADE).lacking(step) == []


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (replace(BUY, target="VM b"), "not in the plan"),
        (replace(END, resource_id="vm-2"), "not in the plan"),
        (buying(Choice("8 x b200", {}, 0.5), SMALL), "buys 8 x b200"),
        (buying(replace(LARGE, hourly_cost=3.01)), "ceiling is 3 USD/h"),
        (buying(replace(SMALL, hourly_cost=None)), "an unknown price"),
        (buying(replace(SMALL, request={"type": "l40s", "lifetime": None})), "settings differ"),
        (replace(END, busy=("job 1", "job 2")), "does not name: job 2"),
        (replace(UPGRADE, after={"driver": "600"}), "settings differ"),
        (replace(UPGRADE, impact=(DISRUPTIVE, DESTRUCTIVE)), "it is now destructive"),
        (replace(EVICT, busy=("job 3",)), "not in the plan"),
    ],
)
def test_no_option_takes_a_run_beyond_its_plan(step, words):
    policy = replace(held_to(BUY, END, UPGRADE, when_busy="evict"), granted=frozenset(["allow_replace"]))

    with pytest.raises(FleetError, match=words):
        policy.require_consent([BUY, step])


def test_an_approval_holds_in_one_account_and_while_it_is_valid():
    assert held_to(BUY, account="theirs").unapproved(BUY) == ["it acts in theirs, and the plan names ours"]
    assert held_to(END, void="it expired").unapproved(END) == ["it expired"]
    assert held_to().unapproved(EVICT) == ["it is not in the plan"]
    assert held_to(BUY).lacking(replace(BUY, consents=(REPLACE,))) == ["allow_replace"]


def test_a_purchase_may_go_on_in_phases_only_once_the_run_is_admitted():
    create = Step("create", "node pool p", "2 nodes", None, (BILLABLE,))
    scale, shrink = replace(create, action="scale"), replace(create, action="shrink", impact=(DESTRUCTIVE,))

    assert [held_to(create, admitted=True).lacking(step) for step in (scale, shrink)] == [[], ["approval"]]
    assert held_to(create).lacking(scale) == ["approval"]


def with_defaults(options, **given):
    return {name: rules.get("default") for name, rules in options.items()} | {"fleet": "research"} | given


def test_an_approval_holds_in_one_osmo():
    def account(url):
        own = {"cluster": "c", "node_pools": {}, "state": "absent", "purge": False, "url": url, "dev_user": "me"}
        own |= {"allow_adopt": False}
        return OsmoReconciler(with_defaults(OSMO_OPTIONS, **own), Deadline(1)).account

    assert account("https://a.example") == account("https://a.example/") != account("https://b.example")


def extension(fee, held):
    start, end, later = (f"2030-01-0{day}T00:00:00Z" for day in (1, 2, 3))
    declared = {"name": "b", "instance_type": "p5.48xlarge", "duration_hours": 24, "extend_to": later}
    spec = BlockSpec.from_options(with_defaults(BLOCK_OPTIONS, **declared, max_upfront_fee=fee))
    block = Reservation("cr-1", "active", "p5.48xlarge", "z", 1, 1, "targeted", end, NOW, "1", {}, "block", start)
    seen = (Observation("cr-1", "token", 0, Phase.LIVE, "active", False),) if held else ()
    offering = BlockOffering("o", "p5.48xlarge", 1, "z", *((end, later) if held else (start, end)), fee, "USD")
    world = BlockWorld(
        Ledger("1", parse_time(start, "").timestamp(), 0, observations=seen), {"cr-1": block}, (offering,)
    )
    [step] = (step for step in steps_in(plan_block(spec, world)) if step.action == "extend")
    assert step.deferred != held
    return step


@pytest.mark.parametrize(("held_then", "held_now"), [(True, True), (False, True), (False, False)])
@pytest.mark.parametrize("phase", ["recheck", "admitted"])
def test_an_extension_costs_no_more_than_was_approved(held_then, held_now, phase):
    policy = held_to(extension(1000, held_then), **{phase: True})

    assert [policy.unapproved(extension(fee, held_now)) for fee in (900, 1000, 9000)] == [
        [],
        [],
        ["it now costs 9000.00 USD up front, and the plan's ceiling is 1000.00 USD"],
    ]


def test_a_deferred_step_is_rechecked_like_any_other():
    grow = Step("grow", "node pool p", "to 2", None, (BILLABLE,), after={"count": 2}, deferred=True)
    policy, worse = held_to(grow, END, recheck=True), replace(grow, impact=(DESTRUCTIVE,))

    assert policy.unapproved(replace(grow, deferred=False)) == []
    assert "settings differ" in policy.unapproved(replace(grow, after={"count": 200}))[0]
    assert policy.unapproved(worse) == ["it is now destructive"]
    assert held_to(grow, END, admitted=True).unapproved(worse) == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_placeholder_does_not_hide_a_real_step(order):
    edit = Step("update", "EC2NodeClass gpu", "replaces n1, n2", None, (DISRUPTIVE,), after={"image": "a"})
    steps = [edit, Step("update", edit.target, "it must select the reservation", deferred=True)][::order]
    [merged] = planned(*map(noted, steps))["steps"]
    policy = held_to(*steps, recheck=True)

    assert (merged["reason"], merged["deferred"], merged["impact"]) == (edit.reason, False, [DISRUPTIVE])
    assert [policy.lacking(step) for step in (*steps, replace(edit, after={"image": "b"}))] == [[], [], ["approval"]]


def test_a_reboot_that_is_all_that_remains_names_its_jobs_and_can_be_approved():
    declared = {"version": "580.178.04", "allow_reboot": False}
    spec = DriverSpec.from_options(declared, Platform("debian", "12", "x86_64", "6.1.0-50-amd64"), None)
    allowed, jobs = replace(spec, allow_reboot=True), ("train (pid 7)",)
    world = driver_plan.DriverWorld(package_plan.PackageWorld({}), KernelModule("570.211.01", "open"), spec.version)
    [listed] = driver_plan.withheld_reboot(spec, world, lambda: jobs)
    real = driver_plan.plan_driver(allowed, replace(world, packages=replace(world.packages, busy=jobs)))[-1]

    assert planned(noted(listed))["jobs_at_risk"] == ["a: train (pid 7)"]
    assert (real.action, held_to(listed, recheck=True).lacking(real)) == ("reboot", [])
    assert driver_plan.withheld_reboot(allowed, world, lambda: jobs) == []
    assert driver_plan.withheld_reboot(spec, replace(world, loaded=None), lambda: jobs) == []


def test_the_summary_names_every_host_at_stake_and_every_warning():
    hosts, label = [f"h{number:02}" for number in range(12)], Step("label", "node n", "it lacks one")
    steps = (replace(BUY, warning="Its volumes go on billing."), label)
    text = "\n".join(plan_text(planned(*(noted(step, host) for host in hosts for step in steps))))

    assert f"[{', '.join(hosts)}] create" in text
    assert f"the plan covers: {', '.join(hosts)}." in text
    assert "h04 and 7 more] label" in text
    assert "      Warning: Its volumes go on billing." in text.splitlines()


def test_a_large_clusters_tests_are_cut_short_but_for_those_that_cost():
    free = [Step("run", f"test pod on node {number}", "it must pass") for number in range(500)]
    launching = Step("run", "test pod on the pool", "it must pass", None, (BILLABLE,))

    lines = plan_text(planned(*(noted(step, test=True) for step in (*free, launching))))

    assert len(lines) < 25
    assert "  ? and 490 more, which cost nothing" in lines
    assert any("test pod on the pool" in line for line in lines)


def test_a_vm_that_the_plan_starts_is_set_up_like_a_new_one():
    plan = planned(noted(Step("start", "VM a (vm-1)", "it is stopped", None, (BILLABLE,))))
    policy = Policy(approval=Session(APPLYING, plan).approval("nvidia_driver", {"inventory_hostname": "a"}, str))

    assert [policy.lacking(step) for step in (UPGRADE, replace(UPGRADE, busy=("job",)))] == [[], ["approval"]]
    assert "may pin and reboot once it has started them: a." in plan_text(plan)[-1]


@pytest.mark.parametrize(("mode", "lacking"), [(RECHECKING, ["approval"]), (APPLYING, [])])
def test_the_recheck_compares_a_harmless_step_that_the_plan_lists(mode, lacking):
    install = replace(UPGRADE, action="install", impact=())
    approval = Session(mode, planned(noted(install))).approval("nvidia_driver", {"inventory_hostname": "a"}, str)
    policy = Policy(approval=approval, account="ours")
    steps = (install, replace(install, after={"driver": "600"}), replace(install, target="unlisted"))

    assert [policy.lacking(step) for step in steps] == [[], lacking, []]


def test_what_a_dry_run_makes_up_is_no_change_of_settings():
    def creation(image, selector):
        manifest = {"metadata": {"name": "j"}, "spec": {"image": image}}
        outcome = manifest | {"spec": {"image": image, "selector": selector}}
        return apply_step(Kind("batch/v1", "Job", "jobs"), Draft(manifest, None, outcome), "Job j")

    policy = held_to(creation("a", "uid-1"), recheck=True)

    assert [policy.lacking(creation(image, "uid-2")) for image in "ab"] == [[], ["approval"]]


def test_an_incidental_step_needs_an_approved_one_in_its_account():
    assert held_to(END, recheck=True).unapproved(EVICT) == []
    assert held_to(END, account="theirs", recheck=True).unapproved(EVICT) == ["it is not in the plan"]
    assert held_to(END, account="theirs", admitted=True).unapproved(EVICT) == []


@pytest.mark.parametrize("option", ["allow_adopt", "allow_replace"])
def test_consent_for_one_pool_is_none_for_another(option):
    other = Step("update", "node pool b", "it differs", None, (DISRUPTIVE,))
    one = replace(other, target="node pool a", consents=(Consent(option, "It goes."),))
    policy = held_to(one, other)

    assert [policy.lacking(step) for step in (one, replace(other, consents=one.consents))] == [[], [option]]


def test_work_that_a_run_waits_for_needs_no_approval():
    assert held_to(END, when_busy="wait").lacking(replace(END, busy=("job 2",))) == []


@pytest.mark.parametrize(
    ("mode", "module", "host", "step", "covered"),
    [
        (APPLYING, "nvidia_driver", "a", UPGRADE, True),
        (APPLYING, "nvidia_driver", "a", replace(UPGRADE, busy=("job",)), False),
        (APPLYING, "nvidia_driver", "b", UPGRADE, False),
        (APPLYING, "k8s_node_drain", "a", UPGRADE, False),
        (RECHECKING, "nvidia_driver", "a", UPGRADE, False),
    ],
)
def test_only_a_new_hosts_first_set_up_is_covered_unseen(mode, module, host, step, covered):
    approval = Session(mode, planned(noted(BUY))).approval(module, {"inventory_hostname": host}, str)

    assert (Policy(approval=approval).lacking(step) == []) == covered


def test_a_module_outside_the_playbook_is_held_to_the_plan_and_cannot_spend_it():
    variables = {"inventory_hostname": "a", "gpufleet_plan": planned(noted(BUY), noted(END))}
    policy = Policy(approval=Session().approval("lyceum_vm", variables, lambda path: path), account="ours")

    assert [policy.lacking(step) for step in (END, BUY, UPGRADE)] == [[], ["approval"], ["approval"]]
    assert Session().approval("lyceum_vm", {"inventory_hostname": "a"}, lambda path: path) is None


def test_a_plan_holds_no_template_and_no_secret_and_still_matches():
    step = replace(END, busy=("{{{ 7*7 }} {% x %} {# sesame", "#jinja2:trim_blocks:True"))
    text = json.dumps(planned(noted(step), failures={"b": "{{ lookup('pipe', 'id') }}"}))
    assert not any(mark in text for mark in ("{{", "{%", "{#", "#jinja2:"))
    assert inert(json.loads(text)) == json.loads(text)
    assert held_to(step).lacking(step) == []

    def entry(secret):
        policy = Policy(hide=lambda value: json.loads(json.dumps(value).replace(secret, "***")))
        return policy.entry_for(replace(UPGRADE, reason=secret, after={"password": secret}))

    assert entry("sesame") == entry("hunter2")


def test_the_summary_adds_up_the_fleet():
    cancel = Step("cancel", "reservation r (cr-1)", "undeclared", None, (DESTRUCTIVE,))
    pool = Step("create", "node pool p", "2 nodes", None, (BILLABLE,))
    plan = planned(
        noted(END, hourly_saving=0.25),
        noted(BUY),
        *(noted(UPGRADE, host, "nvidia_driver") for host in ("h1", "h1", "h2")),
        noted(cancel, "east", "karpenter_node_pool", hourly_saving=2.0),
        noted(pool, "aks", "aks_node_pools"),
        failures={"west": "No answer.\x1b[2J"},
    )

    assert [*plan_text(plan), validity(plan)] == [
        "Plan: 1 to create, 2 to change, 1 to replace, 1 to destroy.",
        "",
        "Create:",
        "  + [aks] create node pool p: 2 nodes [billable]",
        "      in ours",
        "",
        "Change:",
        "  ~ [h1, h2] upgrade driver: 580 -> 595 [disruptive]",
        "      in ours",
        "",
        "Replace:",
        "  -/+ [a] terminate VM a (vm-1): it differs [destructive, saves 0.25 USD/h, "
        "needs when_busy and allow_replace]",
        "      in ours",
        "      Its disk goes.",
        "  -/+ [a] create VM a: 1 x l40s [billable, 1.00 USD/h]",
        "      in ours",
        "      or else 1 x h100, at 3.00 USD/h",
        "",
        "Destroy:",
        "  - [east] cancel reservation r (cr-1): undeclared [destructive, saves 2.00 USD/h]",
        "      in ours",
        "",
        "Hourly cost: -1.25 USD, at most +0.75, and an unknown change.",
        "  No price is known for: aks: node pool p.",
        "Jobs at risk:",
        "  a: job 1",
        "New hosts, whose first set-up the plan covers: a.",
        "Incomplete, because 1 host could not be planned: west.",
    ]
    assert validity(plan | {"failures": []}) == f"Plan {plan['id']} can be applied until 2030-01-01T01:00:00Z."
    assert [bool(_plan.expiry(plan, NOW + timedelta(minutes=minutes))) for minutes in (59, 60)] == [False, True]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"gpufleet_plan": "yes"}, "is not a plan"),
        ({"gpufleet_plan": [1]}, "is not a plan"),
        ({"gpufleet_plan": planned() | {"format_version": 2}}, "has format 2"),
        ({"gpufleet_plan": planned() | {"expires_at": "never"}}, "is not a plan"),
        ({"gpufleet_plan": planned() | {"steps": [{"host": "a"}]}}, "is not a plan"),
        ({"gpufleet_plan": planned(), "gpufleet_approved_plan": "plan.json"}, "Both"),
        ({"gpufleet_approved_plan": "/nowhere/plan.json"}, "No such file"),
    ],
)
def test_what_is_no_plan_is_refused(variables, words):
    with pytest.raises(FleetError, match=words):
        given_plan(variables, lambda path: path)


def test_every_plan_expires():
    assert [_plan.lifetime_of(text).total_seconds() for text in (None, "", "90m", 30)] == [86400, 86400, 5400, 30]
    for text in ("never", "soon", "-1h", "0", "99999999d"):
        with pytest.raises(FleetError, match="gpufleet_plan_lifetime"):
            _plan.lifetime_of(text)
