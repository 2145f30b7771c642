"""gke_node_pools and the role gke, through Ansible, against the Google stand-in and a real API server."""

import json
import re

import pytest
from fleets import is_alive, succeeded
from lab.cluster.api import name_of
from lab.google.catalog import PROJECT, REGION, ZONES
from lab.system import wait_until

L4, (A, B, C) = "g2-standard-8", ZONES
PLACE = {"cluster": "vision", "gke_location": REGION}
FIXED = {"machine_type": L4, "node_count": 1}


@pytest.fixture
def pools(warm, google, gke_cluster):
    def run(node_pools, **options):
        declared = PLACE | {"fleet": "research", "wait_timeout": 30, "node_pools": node_pools}
        return warm.module("gke_node_pools", env=google.environment, **declared | options)

    return run


@pytest.fixture
def pool(pools):
    return lambda options=None, **settings: pools({"gpu": FIXED | settings}, **options or {})


def actions(result):
    assert not result["failed"], result["msg"]
    return [step["action"] for step in result["plan"]]


def nodes(cluster, pool="gpu"):
    return sorted(map(name_of, cluster.list("Node", labels=f"cloud.google.com/gke-nodepool={pool}")))


def cordoned(cluster):
    return [name_of(node) for node in cluster.list("Node") if node["spec"].get("unschedulable")]


def test_a_count_is_the_total_and_the_plan_says_so(pool, google):
    planned = pool({"check": True, "prices": {L4: 0.85}}, node_count=6, zones=ZONES)["plan"]
    assert [(step["hourly_cost"], "in total, 2 in each of" in step["reason"]) for step in planned] == [(5.1, True)]
    assert "Set node_count, which is the total, to 3" in pool(zones=ZONES)["msg"]
    assert "gpu" not in google.pools

    assert actions(pool()) == ["create"]
    assert google.pools["gpu"].targets == {A: 1}
    assert (actions(pool()), actions(pool(node_count=2)), google.pools["gpu"].targets) == ([], ["grow"], {A: 2})


def test_a_pool_that_met_a_stockout_goes_before_the_next_zone_is_tried(pool, google, gke_cluster):
    google.set_stock(L4, 1, A)
    google.set_stock(L4, 0, B)
    google.set_stock(L4, 0, C)
    refused = pool(node_count=2, zones=[A], fallback_zones=[B])
    assert re.search(f"No capacity.* {A}: .*GCE_STOCKOUT.* {B}: .*GCE_STOCKOUT", refused["msg"])
    assert "gpu" not in google.pools

    google.set_stock(L4, 2, C)
    assert not pool(node_count=2)["failed"]
    google.set_stock(L4, None, A)
    assert (google.pools["gpu"].targets, len(nodes(gke_cluster))) == ({C: 2}, 2)
    assert actions(pool(node_count=2)) == []


def test_two_partly_filled_pools_that_scale_both_go(pools, google):
    for zone in (A, B):
        google.set_stock(L4, 1, zone)
    assert not pools({"gpu": {"machine_type": L4, "min_count": 2, "max_count": 3}})["failed"]
    assert (google.pools["gpu"].targets, google.killed) == ({C: 2}, [])


def test_an_earlier_runs_unfilled_pool_keeps_its_job_and_a_lower_count_settles_it(pool, google, gke_cluster):
    google.set_stock(L4, 1, A)
    google.settings.stockout_seconds = 3
    assert "Timed out" in pool({"wait_timeout": 1}, node_count=2, protected=True)["msg"]
    job = gke_cluster.run_job()

    assert "is protected" in pool(node_count=2)["msg"]
    assert pool(node_count=2, protected=False)["refused"] == "busy"
    assert (actions(pool()), is_alive(gke_cluster, job), google.pools["gpu"].targets) == (["terminate"], True, {A: 1})


def test_a_pool_that_cannot_grow_stays_and_a_lower_count_ends_the_trying(pool, google, gke_cluster):
    google.set_stock(L4, 1, A)
    pool(zones=[A])
    before = nodes(gke_cluster)

    assert "keeps trying to buy" in pool(node_count=2)["msg"]
    assert "has 1 of 2 machines" in str(pool(node_count=2)["warnings"])
    assert actions(pool()) == ["terminate"]
    assert (google.pools["gpu"].targets, nodes(gke_cluster)) == ({A: 1}, before)


@pytest.mark.parametrize("change", [{"resource_labels": {"team": "vision"}}, {"time_slicing": 2}])
def test_a_change_that_recreates_nodes_needs_consent_and_no_work(pools, google, gke_cluster, change):
    scaled = {"machine_type": L4, "min_count": 1, "max_count": 2}
    google.settings.autoscaler_runs = False
    pools({"gpu": scaled})
    job, before = gke_cluster.run_job(), nodes(gke_cluster)

    assert pools({"gpu": scaled | change})["needs"] == ["when_busy", "allow_replace"]
    assert "default/training" in pools({"gpu": scaled | change}, allow_replace=True)["msg"]
    assert actions(pools({"gpu": scaled | {"labels": {"team": "vision"}}})) == ["update"]
    assert (is_alive(gke_cluster, job), cordoned(gke_cluster)) == (True, [])

    gke_cluster.delete("Pod", name_of(job), gracePeriodSeconds=0)
    assert actions(pools({"gpu": scaled | change}, allow_replace=True)) == ["pause", "cordon", "recreate", "update"]
    assert (nodes(gke_cluster) != before, google.killed, cordoned(gke_cluster)) == (True, [], [])
    assert google.pools["gpu"].fields["autoscaling"]["totalMaxNodeCount"] == 2
    assert actions(pools({"gpu": scaled | change})) == []


@pytest.mark.parametrize("channel", ["REGULAR", None])
def test_auto_upgrade_is_held_off_for_new_and_adopted_pools(pools, google, gke_cluster, channel):
    google.clusters["vision"].release_channel, google.settings.channel_needs_auto_upgrade = channel, True
    google.add_pool("theirs", L4, locations=[A])
    declared, before = {"gpu": FIXED, "theirs": FIXED}, nodes(gke_cluster, "theirs")
    assert pools(declared)["needs"] == ["allow_adopt"]

    result = pools(declared, allow_adopt=True)

    assert [bool(each["upgrades_held_until"]) for each in result["pools"]] == [bool(channel)] * 2
    assert not {"gpu", "theirs"} & set(google.auto_upgrade())
    assert nodes(gke_cluster, "theirs") == before
    pools(declared | {"gpu": FIXED | {"auto_upgrade": True}})
    assert {"gpu", "theirs"} & set(google.auto_upgrade()) == {"gpu"}


def test_a_shrink_takes_the_idle_nodes(pool, google, gke_cluster):
    pool(node_count=3, zones=ZONES, protected=True)
    busy = nodes(gke_cluster)[0]
    job = gke_cluster.run_job(node=busy)
    assert "protected" in pool()["msg"]

    assert actions(pool(protected=False)) == ["update", "cordon", "cordon", "terminate", "terminate"]
    assert (nodes(gke_cluster), is_alive(gke_cluster, job)) == ([busy], True)
    assert pool(node_count=0)["refused"] == "busy"
    assert (actions(pool(node_count=3)), len(nodes(gke_cluster)), google.killed) == (["grow"], 3, [])


def test_a_replacement_leaves_no_gap(pool, pools, google, gke_cluster):
    pool()
    assert "'replaces: gpu'" in pool(capacity_type="spot")["msg"]
    successor = {"spot": FIXED | {"capacity_type": "spot", "replaces": "gpu"}}

    google.settings.gpus_appear = False
    assert "to become Ready with GPUs" in pools(successor, wait_timeout=3)["msg"]
    assert (len(nodes(gke_cluster)), cordoned(gke_cluster)) == (1, [])

    google.settings.gpus_appear = True
    google.preempt(*nodes(gke_cluster, "spot"))
    assert actions(pools(successor)) == ["cordon", "delete"]
    assert (set(google.pools), actions(pools(successor))) == ({"default-pool", "spot"}, [])


def test_a_reservation_is_bought_once_follows_the_pool_and_goes_with_it(pool, pools, google, tmp_path):
    google.set_stock("a3-highgpu-8g", 0, A)
    reserved = {"machine_type": "a3-highgpu-8g", "capacity_type": "reserved"}

    assert actions(pool({"check": True}, **reserved)) == actions(pool(**reserved)) == ["create", "create"]
    [held] = google.reservations
    assert (held.zone, held.count, google.in_use(held)) == (B, 1, 1)
    assert actions(pool({"journal": str(tmp_path)}, **reserved)) == []
    assert (actions(pool(**reserved, node_count=2)), held.count) == (["grow", "grow"], 2)
    assert (actions(pool(**reserved)), held.count) == (["cordon", "terminate", "shrink"], 1)

    heir = reserved | {"max_count": 1, "reservation_name": held.name, "replaces": "gpu"}
    assert "heir names it" in pools({"heir": heir})["msg"]
    cluster = google.clusters.pop("vision")
    assert f"reservations delete {held.name}" in pools({}, purge=True)["msg"]
    google.clusters["vision"] = cluster

    assert actions(pools({}, purge=True)) == ["cordon", "delete", "cancel"]
    assert (list(google.reservations), len(google.reserved), list(google.pools)) == ([], 1, ["default-pool"])


def test_a_reservation_that_someone_deleted_is_bought_again_only_with_consent(pools, google):
    declared = {"gpu": {"machine_type": L4, "max_count": 1, "capacity_type": "reserved"}}
    pools(declared)
    google.delete_reservation(*google.reservations)

    assert pools(declared)["needs"] == ["allow_replace"]
    assert actions(pools(declared, allow_replace=True)) == ["create"]
    assert [each.name for each in google.reservations] == google.pools["gpu"].config["reservationAffinity"]["values"]


def test_a_renamed_fleet_keeps_its_reservation(pools, warm, google, tmp_path):
    declared = {"gpu": {"machine_type": L4, "max_count": 1, "capacity_type": "reserved"}}
    renamed = {"journal": str(tmp_path), "fleet": "science"}
    pools(declared, journal=str(tmp_path))
    [held] = google.reservations

    assert "move" in actions(pools(declared, **renamed, fleet_moved_from="research"))

    old, new = (next(tmp_path.glob(f"{fleet}/gce-reservation/**/gpu.json")) for fleet in ("research", "science"))
    assert list(json.loads(old.read_text())["content"]) == ["moved"]
    assert [each["status"] for each in json.loads(new.read_text())["content"]["attempts"]] == ["held"]
    assert (actions(pools(declared, **renamed)), list(google.reservations)) == ([], [held])
    listed = warm.module("gke_node_pools_info", env=google.environment, **PLACE)["reservations"]
    assert [each["fleet"] for each in listed] == ["science"]
    assert (actions(pools({}, **renamed, purge=True)), list(google.reservations)) == (["delete", "cancel"], [])


def test_a_renamed_fleets_reservation_that_lost_its_pool_is_named_and_purged(pools, ansible, google, tmp_path):
    declared = {"gpu": {"machine_type": L4, "max_count": 1, "capacity_type": "reserved"}}
    pools(declared, journal=str(tmp_path))
    pools(declared, journal=str(tmp_path), fleet="science", fleet_moved_from="research")
    [held] = google.reservations
    google.delete_pool("gpu")
    host = {"gke_location": REGION, "gke_node_pools": {}, "gpufleet_name": "science", "gpufleet_journal": str(tmp_path)}
    inventory = {"gke_clusters": {"hosts": {"vision": host}}}

    site = succeeded(ansible.playbook("gpufleet.core.site", inventory, "--tags", "capacity"))
    audit = ansible.playbook("gpufleet.core.audit", inventory)

    assert [held.id in run.output for run in (site, audit)] == [True, True]
    succeeded(ansible.playbook("gpufleet.core.site", inventory, "--tags", "capacity", "-e", "gke_purge=true"))
    assert list(google.reservations) == []


def test_a_named_reservation_gives_the_zone_and_outlasts_the_pool(pool, google):
    held = google.add_reservation("team-l4", L4, zone=C)
    assert "Did you mean 'team-l4'" in pool(reservation_name="team-14")["msg"]
    assert (actions(pool(reservation_name="team-l4")), google.in_use(held)) == (["create"], 1)
    assert (actions(pool({"state": "absent"})), list(google.reservations)) == (["cordon", "delete"], [held])


@pytest.mark.parametrize("kind", ["flex-start", "spot"])
def test_a_pool_scales_from_zero_and_a_refused_removal_leaves_it_scaling(pools, google, gke_cluster, kind):
    flex = {"gpu": {"machine_type": L4, "capacity_type": kind, "max_count": 2, "max_run_duration": "2h"}}
    assert (actions(pools(flex)), actions(pools(flex)), nodes(gke_cluster)) == (["create"], [], [])
    job = gke_cluster.run_job()

    refused = pools(flex, state="absent", when_busy="wait", wait_timeout=3)
    assert refused.get("refused") == "busy", refused["msg"]

    wait_until(lambda: google.pools["gpu"].fields["autoscaling"].get("enabled"), "the autoscaler")
    assert (is_alive(gke_cluster, job), cordoned(gke_cluster)) == (True, [])


def test_what_cannot_be_done_is_refused_before_any_write(pool, google):
    pool()
    google.forget_calls()
    assert "belongs to the fleet 'research'" in pool({"fleet": "other", "state": "absent", "allow_adopt": True})["msg"]
    assert "no GKE cluster vison" in pool({"cluster": "vison"})["msg"]
    assert "is not a Google credentials file" in pool({"google_credentials_file": __file__})["msg"]
    assert "no zone of us-central1" in pool(zones=["us-east1-b"])["msg"]
    assert "cannot be upgraded to 1.99" in pool(node_version="1.99", allow_replace=True)["msg"]
    assert google.writes() == []

    google.settings.cluster_busy = True
    assert "the cluster vision to be free" in pool({"wait_timeout": 2}, node_count=2)["msg"]


def test_awxs_credential_and_a_bare_token_sign_in(warm, google, gke_cluster):
    environment = google.environment | {"GOOGLE_APPLICATION_CREDENTIALS": "/no/such/file"}
    token = google.access_token()
    for given in ({"GCE_CREDENTIALS_FILE_PATH": str(google.key_file)}, {"GOOGLE_OAUTH_ACCESS_TOKEN": token}):
        listed = warm.module("gke_node_pools_info", env=environment | given | {"GCE_PROJECT": PROJECT}, **PLACE)
        assert ([each["name"] for each in listed["pools"]], token in str(listed)) == (["default-pool"], False)


@pytest.mark.cluster_admin
def test_site_validates_gpus_that_are_off_the_path_and_the_audit_prices_them(ansible, google, gke_cluster):
    declared = {
        "gpu": FIXED | {"capacity_type": "reserved"},
        "mig": {"machine_type": "a2-highgpu-1g", "node_count": 1, "mig_profile": "all-3g.20gb"},
    }
    host = {"gke_location": REGION, "gke_node_pools": declared, "gpufleet_name": "research"}
    host |= {"gpu_stack_kind": "operator", "gpufleet_prices": {L4: 0.85, "a2-highgpu-1g": 3.67}}
    inventory = {"gke_clusters": {"hosts": {"vision": host}}}

    site = succeeded(ansible.playbook("gpufleet.core.site", inventory))
    assert sorted(row["node"] for row in site.result["rows"]) == nodes(gke_cluster) + nodes(gke_cluster, "mig")
    assert "4.52 USD an hour" in site.output
    assert "4.52" in succeeded(ansible.playbook("gpufleet.core.audit", inventory)).output

    succeeded(ansible.playbook("gpufleet.core.teardown", inventory, "-e", "gpufleet_confirm=research"))
    assert (list(google.pools), list(google.reservations)) == (["default-pool"], [])
