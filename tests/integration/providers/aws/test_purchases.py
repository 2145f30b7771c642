"""Ordinary edits and a second operator buy nothing twice, and nothing that no pool can use."""

import manual
import pytest
import yaml
from fleets import CONFIRMED, GATES, TEARDOWN, add_lustre, eks_fleet, failure, laptop, steps, succeeded, told
from lab.system import REPOSITORY

BLOCK = {"instance_type": "p6-b200.48xlarge", "duration_hours": 168, "max_upfront_fee": 15000}
BLOCK_OPTIONS = BLOCK | {"name": "march", "cluster": "ml-east", "fleet": "research", "wait_timeout": 40}
RESERVED = {"reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 1}}
THEIR_POOL = """
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: gpu}
spec:
  role: KarpenterNodeRole-ml-east
  amiSelectorTerms: [{alias: al2023@v20260818}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: ml-east}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: ml-east}}]
  # Nothing has this tag yet: the team reserves only now and then.
  capacityReservationSelectorTerms: [{tags: {team: vision}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu}
      requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [reserved, spot, on-demand]}]
"""


@pytest.fixture
def site(ansible, cluster):
    cluster.karpenter.install(GATES)
    return lambda inventory, *more, **options: ansible.playbook(
        "site.yml", inventory, "--tags=capacity", *more, **options
    )


@pytest.fixture
def pool(warm, cluster):
    cluster.karpenter.install()
    declared = {"fleet": "research", "cluster": "ml-east", "name": "gpu", "wait_timeout": 40}
    return lambda **options: warm.module("karpenter_node_pool", **declared | options)


def with_block(name, **settings):
    pools = {"train": {"strategy": "static", "reservation": {"capacity_block": name}}}
    return eks_fleet(pools, eks_capacity_blocks={name: BLOCK | settings})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"strategy": "spot-ondemand", "reservation": {"capacity_block": "march"}}, "No pool would use"),
        ({"strategy": "static", "reservation": {"capacity_block": "marhc"}}, "Did you mean 'march'"),
        ({"reservation": {"capacity_block": "March", "instance_types": ["p6-b200.48xlarge"]}}, "Did you mean 'march'"),
    ],
    ids=["a strategy that ignores it", "misspelt", "misspelt beside types"],
)
def test_a_block_that_no_pool_would_use_is_refused_by_the_plan_and_by_the_run(aws, cluster, site, entry, cause):
    inventory = eks_fleet({"train": entry}, eks_capacity_blocks={"march": BLOCK})
    cluster.forget_calls()

    assert cause in failure(site(inventory))
    assert cause in failure(site(inventory, "--check"))
    assert (aws.writes(), cluster.writes()) == ([], [])


@pytest.mark.parametrize(
    ("example", "cause"), [("", "No pool would use"), ("b200-fsx.yml", "max_upfront_fee")], ids=["directory", "file"]
)
def test_no_example_buys_a_block(aws, cluster, site, example, cause):
    add_lustre(aws, cluster, "us-east-2b")
    assert cause in failure(site(manual.EXAMPLES / example, "--limit=ml-east"))
    assert aws.calls("PurchaseCapacityBlock") == []


def test_a_renamed_block_is_refused_until_it_is_moved(aws, cluster, site):
    succeeded(site(with_block("march")))
    [block] = aws.ec2.live_reservations()

    assert "set moved_from: march" in failure(site(with_block("march-2027")))
    succeeded(site(with_block("march-2027", moved_from="march")))
    assert succeeded(site(with_block("march-2027"))).changed == 0

    assert len(aws.calls("PurchaseCapacityBlock")) == 1
    assert cluster.get("EC2NodeClass", "train")["spec"]["capacityReservationSelectorTerms"] == [{"id": block.id}]


def test_spelling_out_the_implied_strategy_buys_no_second_reservation(aws, site):
    key, spelt_out = "reserved-spot-ondemand", RESERVED | {"strategy": "reserved-spot-ondemand"}
    succeeded(site(eks_fleet({key: RESERVED})))

    assert "set moved_from: gpu-inf" in failure(site(eks_fleet({key: spelt_out})))
    assert steps(succeeded(site(eks_fleet({key: spelt_out | {"moved_from": "gpu-inf"}})))) == []
    assert len(aws.ec2.live_reservations()) == 1


def test_a_renamed_pools_reservation_is_named_by_every_run_and_both_are_held_only_by_consent(ansible, aws, site):
    succeeded(site(eks_fleet({"gpu-inf": RESERVED})))
    [old] = aws.ec2.live_reservations()
    renamed = eks_fleet({"inference": RESERVED})

    refused = [site(renamed, "--check"), site(renamed)]
    assert all("gpufleet_allow_duplicate" in failure(run) for run in refused)
    assert aws.ec2.live_reservations() == [old]

    both = succeeded(site(renamed, "-e", "gpufleet_allow_duplicate=true"))
    assert len(aws.ec2.live_reservations()) == 2
    torn_down = succeeded(ansible.playbook(TEARDOWN, renamed, *CONFIRMED))
    assert aws.ec2.live_reservations() == [old]
    for run in (*refused, both, torn_down):
        assert f"reservation gpu-inf ({old.id}) of ml-east: 1 x g6e.4xlarge, 3.00 USD/h" in told(run)


def test_an_ended_block_is_not_bought_again_from_another_controller(aws, cluster, site, tmp_path):
    succeeded(site(with_block("march"), env=laptop(tmp_path / "first")))
    [block] = aws.ec2.live_reservations()
    aws.ec2.expire(block.id)
    del aws.ec2.reservations[block.id]  # EC2 stops listing it some time after its end

    site(with_block("march"), "-e", "eks_wait_timeout=5", env=laptop(tmp_path / "second"))

    assert len(aws.calls("PurchaseCapacityBlock")) == 1
    assert cluster.list("ConfigMap", "gpufleet-journal", labels="gpufleet.core/journal")


def test_a_plan_that_one_controller_has_used_buys_nothing_on_another(ansible, aws, site, tmp_path):
    inventory, plan = eks_fleet({"gpu-inf": RESERVED}), tmp_path / "plan.json"
    first, second = laptop(tmp_path / "first"), laptop(tmp_path / "second")
    succeeded(site(inventory, "--check", "-e", f"gpufleet_plan_file={plan}", env=first))
    succeeded(site(inventory, "-e", f"gpufleet_approved_plan={plan}", env=first))
    succeeded(ansible.playbook(TEARDOWN, inventory, *CONFIRMED, env=first))

    assert "Nothing was changed" in failure(site(inventory, "-e", f"gpufleet_approved_plan={plan}", env=second))
    assert len(aws.calls("CreateCapacityReservation")) == 1


def test_two_people_with_no_journal_buy_one_block(warm, aws, cluster, tmp_path):
    """The second starts while EC2's search does not show the first one's block yet."""
    aws.ec2.settings.listing_lag = 600

    results = [warm.module("ec2_capacity_block", env=laptop(tmp_path / who), **BLOCK_OPTIONS) for who in "ab"]

    assert [(each["failed"], each["changed"]) for each in results] == [(False, True), (False, False)]
    assert len(aws.calls("PurchaseCapacityBlock")) == 1


def test_records_in_one_persons_home_are_carried_into_the_cluster(warm, aws, cluster, tmp_path):
    def run(who, **options):
        result = warm.module("ec2_capacity_block", env=laptop(tmp_path / who), **BLOCK_OPTIONS, **options)
        assert not result["failed"], result["msg"]
        return [step["action"] for step in result["plan"]]

    aws.ec2.settings.listing_lag = 600
    run("first", journal=str(tmp_path / "first/gpufleet/journal"))

    assert run("first", check=True) == run("first") == ["move"]
    assert run("first") == run("second") == []
    assert len(aws.calls("PurchaseCapacityBlock")) == 1


def test_a_reservation_of_no_cluster_is_not_bought_until_a_journal_is_named(warm, aws, tmp_path):
    options = {"fleet": "research", "name": "spare", "env": laptop(tmp_path)} | RESERVED["reservation"]

    for check in (True, False):
        assert "Set gpufleet_journal" in warm.module("ec2_capacity_reservation", check=check, **options)["msg"]
    assert aws.writes() == []


def test_a_relative_journal_is_beside_the_user_and_not_in_the_collection(ansible, cluster, tmp_path):
    cluster.karpenter.install()
    inventory = eks_fleet({"gpu-inf": RESERVED}, gpufleet_journal="our-journal")

    succeeded(ansible.playbook("gpufleet.core.site", inventory, "--tags=capacity", cwd=tmp_path))

    assert list(tmp_path.glob("our-journal/research/**/*.json"))
    assert not [*REPOSITORY.glob("our-journal"), *REPOSITORY.glob("*/our-journal")]


def test_a_block_that_starts_today_is_never_shorter_than_was_asked(warm, aws):
    aws.ec2.settings.blocks_start_today = True

    assert not warm.module("ec2_capacity_block", **BLOCK_OPTIONS)["failed"]

    [block] = aws.ec2.live_reservations()
    assert 168 <= (block.end_date - block.start_date).total_seconds() / 3600 < 192


@pytest.mark.parametrize(
    ("key", "operator", "values"),
    [
        ("karpenter.k8s.aws/instance-gpu-name", "In", ["a10g", "l4"]),
        ("karpenter.k8s.aws/instance-cpu", "Gt", ["31"]),
        ("karpenter.k8s.aws/instance-gpu-count", "In", ["4"]),
        ("kubernetes.io/arch", "In", ["arm64"]),
    ],
)
def test_nothing_is_bought_that_the_pools_requirements_rule_out(aws, pool, key, operator, values):
    # A g6e.4xlarge has one L40S and 16 vCPUs.
    overrides = {"template": {"spec": {"requirements": [{"key": key, "operator": operator, "values": values}]}}}

    assert "could never use" in pool(**RESERVED, pool_overrides=overrides)["msg"]
    assert aws.writes() == []


def test_a_type_that_the_pools_requirements_admit_is_bought(aws, pool):
    rule = {"key": "karpenter.k8s.aws/instance-gpu-name", "operator": "In", "values": ["l40s"]}

    assert not pool(**RESERVED, pool_overrides={"template": {"spec": {"requirements": [rule]}}})["failed"]
    assert len(aws.ec2.live_reservations()) == 1


def test_adopting_a_pool_that_has_no_reservation_buys_none(aws, cluster, pool):
    for item in yaml.safe_load_all(THEIR_POOL):
        cluster.create(item)

    assert [pool(allow_adopt=True)["failed"], pool()["changed"]] == [False, False]
    assert aws.ec2.live_reservations() == []


def test_renaming_a_pool_that_terraform_made_on_aks_buys_no_second(ansible, azure, aks_cluster):
    def site(name, **settings):
        pools = {name: {"vm_size": "Standard_NV36ads_A10_v5", "node_count": 1} | settings}
        host = {"gpufleet_name": "research", "aks_resource_group": "rg-robotics", "aks_node_pools": pools}
        return ansible.playbook("site.yml", {"aks_clusters": {"hosts": {"robotics": host}}}, "--tags=capacity")

    azure.add_pool("a10", "Standard_NV36ads_A10_v5", count=1, mode="User")
    succeeded(site("a10"))

    assert "set moved_from: a10" in failure(site("train"))
    succeeded(site("train", moved_from="a10"))
    assert ("Still billing" in succeeded(site("train")).output, azure.writes()) == (False, [])
