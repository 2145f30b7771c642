"""The Google stand-in, over plain HTTP and with Google's own login. It needs no lab."""

import json
import uuid

import pytest
import requests
from google.auth.exceptions import RefreshError
from google.auth.transport.requests import Request
from google.oauth2 import service_account
from lab.cluster import gke_plugin
from lab.google import description, reservations, routes, rules
from lab.google.catalog import PROJECT, REGION, ZONES
from lab.google.oauth import CLOUD_PLATFORM
from lab.google.service import Google
from lab.system import wait_until

LOCATION = f"/v1/projects/{PROJECT}/locations/{REGION}"
CLUSTER = f"{LOCATION}/clusters/vision"
POOLS = f"{CLUSTER}/nodePools"
ZONE = f"/compute/v1/projects/{PROJECT}/zones/{ZONES[0]}"
L4 = "g2-standard-8"


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Google() as running:
        running.settings.permissions = set(routes.PERMISSIONS)
        yield running
        running.raise_crashes()


def send(service, method, path, body=None, token=None):
    headers = {"Authorization": f"Bearer {token or service.access_token()}"}
    url = service.url + path.removeprefix("https://www.googleapis.com")
    return requests.request(method, url, json=body, headers=headers, timeout=10).json()


def write(service, method, path, body=None):
    """Send a write, and return its refusal or its operation's last state."""
    reply = send(service, method, path, body)
    root = ZONE if "/compute/" in path else LOCATION
    return send(service, "GET", f"{root}/operations/{reply['name']}") if "name" in reply else reply


def create(service, config=None, **fields):
    pool = {"name": "gpu", "initialNodeCount": 1, "config": {"machineType": L4, **(config or {})}, **fields}
    return write(service, "POST", POOLS, {"nodePool": pool})


def reserve(service, name="held", request_id=None):
    held = {"count": "2", "instanceProperties": reservations.bundled(L4)}
    body = {"name": name, "specificReservationRequired": True, "specificReservation": held}
    return write(service, "POST", f"{ZONE}/reservations?requestId={request_id or uuid.uuid4()}", body)


def test_google_auth_logs_in_with_the_key_until_the_token_expires(service):
    key = json.loads(service.key_file.read_text())
    login = service_account.Credentials.from_service_account_info(key, scopes=[CLOUD_PLATFORM])
    login.refresh(Request())
    assert send(service, "GET", CLUSTER, token=login.token)["locations"] == list(ZONES)
    service.expire_tokens()
    assert send(service, "GET", CLUSTER, token=login.token)["error"]["status"] == "UNAUTHENTICATED"

    stranger = key | {"client_email": "other@example.com"}
    with pytest.raises(RefreshError, match="invalid_grant"):
        service_account.Credentials.from_service_account_info(stranger, scopes=[CLOUD_PLATFORM]).refresh(Request())
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": "e30.e30.e30"}
    assert "Signature" in requests.post(key["token_uri"], form, timeout=10).text


def test_a_call_needs_its_permission(service):
    service.settings.permissions = {"container.clusters.get"}
    assert "masterAuth" not in send(service, "GET", CLUSTER)
    assert "container.clusters.update" in create(service)["error"]["message"]


def test_a_pools_life(service):
    assert create(service)["status"] == "DONE"
    pool = send(service, "GET", f"{POOLS}/gpu")
    assert (pool["status"], pool["config"]["taints"]) == ("RUNNING", [rules.GPU_TAINT])
    assert [send(service, "GET", url)["targetSize"] for url in pool["instanceGroupUrls"]] == [1, 1, 1]
    assert create(service)["error"]["status"] == "ALREADY_EXISTS"

    write(service, "PUT", f"{POOLS}/gpu", {"labels": {"labels": {"team": "a"}}, "etag": pool["etag"]})
    assert len(service.bought) == 3
    marks = {"resourceLabels": {"labels": {"team": "a"}}}
    assert write(service, "PUT", f"{POOLS}/gpu", marks | {"etag": pool["etag"]})["error"]["status"] == "ABORTED"
    assert write(service, "PUT", f"{POOLS}/gpu", {"spot": True})["error"]["code"] == 400
    write(service, "PUT", f"{POOLS}/gpu", marks)
    assert (len(service.bought), len(service.instances)) == (6, 3)

    write(service, "PUT", f"{POOLS}/gpu", {"locations": list(ZONES[:2])})
    write(service, "POST", f"{POOLS}/gpu:setSize", {"nodeCount": 2})
    write(service, "POST", f"{POOLS}/gpu:setAutoscaling", {"autoscaling": {"enabled": True, "maxNodeCount": 3}})
    assert service.pools["gpu"].targets == dict.fromkeys(ZONES[:2], 2)
    write(service, "DELETE", f"{POOLS}/gpu")
    assert not service.instances
    assert len(send(service, "GET", f"{LOCATION}/operations")["operations"]) == 7


def test_a_pool_takes_one_operation_at_a_time_and_a_lost_reply_still_buys(service):
    service.settings.operation_seconds = 60
    service.drop_reply("create_pool")
    with pytest.raises(requests.ConnectionError):
        create(service)
    assert write(service, "DELETE", f"{POOLS}/gpu")["error"]["details"][0]["reason"] == "CLUSTER_ALREADY_HAS_OPERATION"
    assert create(service, name="other")["status"] == "RUNNING"
    service.settings.operation_seconds = 0
    assert len(service.instances) == 6


@pytest.mark.parametrize(("limit", "code"), [("set_stock", "GCE_STOCKOUT"), ("set_quota", "GCE_QUOTA_EXCEEDED")])
def test_a_pool_that_failed_stays_and_keeps_trying(service, limit, code):
    getattr(service, limit)(L4, 0, ZONES[1])
    operation = create(service)
    assert operation["status"] == "DONE"
    assert code in operation["error"]["message"]
    assert len(service.instances) == 2
    getattr(service, limit)(L4, None)
    assert len(service.instances) == 3
    assert send(service, "GET", f"{POOLS}/gpu")["status"] == "ERROR"


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"accelerators": [{"acceleratorType": "nvidia-b200", "acceleratorCount": "1"}]}, "do not fit"),
        ({"flexStart": True}, "0 nodes"),
        ({"taints": [rules.GPU_TAINT]}, "more than one taint"),
        ({"reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION"}}, "must be named"),
    ],
)
def test_a_bad_pool_is_refused(service, config, complaint):
    assert complaint in create(service, config)["error"]["message"]
    assert "gpu" not in service.pools


def test_an_exclusion_holds_off_the_upgrade_until_the_end_of_support(service):
    create(service, maintenancePolicy={"exclusionUntilEndOfSupport": {"enabled": True}})
    assert "endTime" in send(service, "GET", f"{POOLS}/gpu")["maintenancePolicy"]["exclusionUntilEndOfSupport"]
    assert "gpu" not in service.auto_upgrade()
    assert "gpu" in service.auto_upgrade(end_of_support=True)
    service.settings.channel_needs_auto_upgrade = True
    assert write(service, "POST", f"{POOLS}/gpu:setManagement", {"management": {}})["error"]["code"] == 400


def test_instances_outlast_the_operation_that_deletes_or_recreates_them(service):
    service.settings.instance_seconds = 60
    group = service.add_pool("gpu", L4, 2, locations=[ZONES[0]]).groups[ZONES[0]].link
    first, second = send(service, "POST", f"{group}/listManagedInstances")["managedInstances"]
    assert write(service, "POST", f"{group}/deleteInstances", {"instances": [first["instance"]]})["status"] == "DONE"
    write(service, "POST", f"{group}/recreateInstances", {"instances": [second["instance"]]})
    assert (send(service, "GET", group)["targetSize"], len(service.instances)) == (1, 2)
    service.settings.instance_seconds = 0
    [left] = service.instances
    assert (left.name, left.id == second["id"]) == (second["name"], False)


def test_a_reservations_life(service):
    service.set_stock(L4, 2)
    request_id = uuid.uuid4()
    assert reserve(service, request_id=request_id)["name"] == reserve(service, request_id=request_id)["name"]
    assert reserve(service)["error"]["code"] == 409
    assert reserve(service, "more")["error"]["errors"][0]["code"] == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert [each.name for each in service.reserved] == ["held"]

    affinity = {"consumeReservationType": "SPECIFIC_RESERVATION", "key": rules.RESERVATION_KEY, "values": ["held"]}
    assert ZONES[1] in create(service, {"reservationAffinity": affinity})["error"]["message"]
    assert "error" not in create(service, {"reservationAffinity": affinity}, locations=[ZONES[0]])
    assert "error" not in write(service, "POST", f"{ZONE}/reservations/held/resize", {"specificSkuCount": "1"})
    everywhere = send(service, "GET", f"/compute/v1/projects/{PROJECT}/aggregated/reservations")["items"]
    assert everywhere[f"zones/{ZONES[0]}"]["reservations"][0]["specificReservation"]["inUseCount"] == "1"
    # A full reservation has no room for the surge.
    assert "GCE_STOCKOUT" in write(service, "PUT", f"{POOLS}/gpu", {"diskSizeGb": "200"})["error"]["message"]
    assert "error" in write(service, "DELETE", f"{ZONE}/reservations/held")
    write(service, "DELETE", f"{POOLS}/gpu")
    write(service, "DELETE", f"{ZONE}/reservations/held")
    assert "items" not in send(service, "GET", f"{ZONE}/reservations")


def test_a_machine_type_shows_its_gpus_and_disks_where_it_is_offered(service):
    path = f"{ZONE}/machineTypes/a3-highgpu-8g"
    shown = send(service, "GET", path)
    assert (shown["accelerators"][0]["guestAcceleratorCount"], shown["bundledLocalSsds"]["partitionCount"]) == (8, 16)
    service.settings.not_offered.add((ZONES[0], "a3-highgpu-8g"))
    assert send(service, "GET", path)["error"]["code"] == 404


def test_a_flex_start_node_lasts_only_its_run_duration(service):
    config = {"flexStart": True, "maxRunDuration": "0.2s"}
    config["reservationAffinity"] = {"consumeReservationType": "NO_RESERVATION"}
    limits = {"enabled": True, "totalMaxNodeCount": 1, "locationPolicy": "ANY"}
    service.add_pool("flex", L4, 0, config=config, autoscaling=limits, management={"autoUpgrade": True})
    service.change_pool("flex", nodeCount=1)
    wait_until(lambda: service.bought and not service.instances, "the nodes to go", 5)


def test_the_description_finds_a_wrong_name_type_and_enum(test_data):
    pool = {"size": 1, "initialNodeCount": "1", "config": {"taints": [{"effect": "NoSchedule"}]}}
    assert len(description.departures("create_pool", "request", {"nodePool": pool})) == 3


@pytest.mark.parametrize(
    ("command", "env", "exit_code"),
    [
        (["nvidia-smi"], {}, 128),
        (["sh", "-c", "nvidia-smi -q -x && sleep 9"], {"LD_LIBRARY_PATH": gke_plugin.LIBRARIES}, 127),
        (["nvidia-smi"], {"PATH": gke_plugin.PROGRAMS}, 12),
        (["python3"], {"PATH": f"$(PATH):{gke_plugin.PROGRAMS}"}, 128),
        ([f"{gke_plugin.PROGRAMS}/nvidia-smi"], {"LD_LIBRARY_PATH": gke_plugin.LIBRARIES}, None),
        (
            ["sh", "-c", f'PATH="$PATH:{gke_plugin.PROGRAMS}" LD_LIBRARY_PATH={gke_plugin.LIBRARIES} nvidia-smi'],
            {},
            None,
        ),
    ],
)
def test_a_container_finds_the_driver_only_where_gke_mounts_it(command, env, exit_code):
    container = {"command": command, "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    container["env"] = [{"name": name, "value": value} for name, value in env.items()]
    assert (gke_plugin.failure(container) or [None])[0] == exit_code
