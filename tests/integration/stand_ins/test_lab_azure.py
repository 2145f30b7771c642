"""The Azure stand-in, judged by Microsoft's own clients. It needs no lab."""

import pytest
import yaml
from azure.core import MatchConditions
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.identity import ClientSecretCredential
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.containerservice.models import AgentPool
from lab.azure import catalog
from lab.azure.entra import AKS_AUDIENCE
from lab.azure.rules import SPOT_TAINT
from lab.azure.service import Azure

CLUSTER = (catalog.RESOURCE_GROUP, catalog.CLUSTER)
A10 = "Standard_NV36ads_A10_v5"


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Azure() as running:
        running.settings.retry_after = None
        yield running
        running.raise_crashes()


def connect(service, secret=catalog.SECRET, audience="https://management.core.windows.net"):
    trust = {"connection_verify": str(service.ca_file)}
    credential = ClientSecretCredential(
        catalog.TENANT, catalog.CLIENT_ID, secret, authority=service.url, disable_instance_discovery=True, **trust
    )
    scopes = [f"{audience}/.default"]
    return ContainerServiceClient(
        credential, catalog.SUBSCRIPTION, service.url, credential_scopes=scopes, polling_interval=0.01, **trust
    )


def put(pools, name="gpu", conditions=None, **properties):
    body = AgentPool({"properties": {"vmSize": A10, "type": "VirtualMachineScaleSets", **properties}})
    return pools.begin_create_or_update(*CLUSTER, name, body, **(conditions or {})).result()


@pytest.mark.parametrize("async_header", [True, False])
def test_a_pools_life_loads_in_the_official_client(service, async_header):
    service.settings.async_header, service.settings.page_size = async_header, 1
    service.settings.operation_seconds = 0.05
    client = connect(service)
    pools = client.agent_pools
    service.throttle("put_pool", seconds=0)

    made = put(pools, scaleSetPriority="Spot", count=2, tags={"team": "vision"}).properties
    assert (made.provisioning_state, made.count, made.gpu_profile.driver) == ("Succeeded", 2, "Install")
    assert (made.node_taints, made.spot_max_price, made.scale_set_eviction_policy) == ([SPOT_TAINT], -1, "Delete")
    # Every field of the reply is one that the client's model knows, in the same spelling.
    known = {field._rest_name for field in made._attr_to_rest_field.values()}
    assert set(made) <= known
    assert [pool.name for pool in pools.list(*CLUSTER)] == ["system", "gpu"]

    unchanged = {"etag": made.e_tag, "match_condition": MatchConditions.IfNotModified}
    assert put(pools, conditions=unchanged).properties.tags == {"team": "vision"}
    with pytest.raises(HttpResponseError) as stale:
        put(pools, conditions=unchanged)
    assert stale.value.status_code == 412
    assert put(pools, tags={}).properties.tags is None

    assert client.managed_clusters.get(*CLUSTER).properties.network_profile.network_plugin_mode == "overlay"
    [credential] = client.managed_clusters.list_cluster_user_credentials(*CLUSTER).kubeconfigs
    assert AKS_AUDIENCE in yaml.safe_load(credential.value)["users"][0]["user"]["exec"]["args"]

    pools.begin_delete(*CLUSTER, "gpu").result()
    assert list(service.pools) == ["system"]


@pytest.mark.parametrize("flat_errors", [True, False])
def test_it_refuses_what_azure_refuses(service, flat_errors):
    service.settings.flat_errors = flat_errors
    service.settings.quota["StandardNVADSA10v5Family"] = 72
    pools = connect(service).agent_pools
    put(pools)

    for code, name, properties in (
        ("PropertyChangeNotAllowed", "gpu", {"vmSize": "Standard_NC4as_T4_v3"}),
        ("ErrCode_InsufficientVCPUQuota", "gpu", {"count": 3}),
        ("InvalidParameter", "gpu", {"minCount": 1}),
        ("InvalidParameter", "spot", {"scaleSetPriority": "Spot", "upgradeSettings": {"maxSurge": "10%"}}),
        ("InvalidParameter", "Gpu-2", {}),
        ("VMSizeNotSupported", "odd", {"vmSize": "Standard_X1"}),
    ):
        with pytest.raises(HttpResponseError) as refused:
            put(pools, name, **properties)
        assert refused.value.error.code == code
    with pytest.raises(HttpResponseError, match="at least one system"):
        pools.begin_delete(*CLUSTER, "system")
    service.settings.cluster_busy = True
    with pytest.raises(HttpResponseError, match="Another operation is in progress"):
        put(pools)


def test_a_failed_operation_leaves_a_failed_pool(service):
    service.settings.sold_out.add(A10)
    pools = connect(service).agent_pools

    with pytest.raises(HttpResponseError) as failed:
        put(pools)
    left = pools.get(*CLUSTER, "gpu").properties

    assert (failed.value.status_code, failed.value.error.code) == (200, "AllocationFailed")
    assert (left.provisioning_state, left.status.provisioning_error.code) == ("Failed", "AllocationFailed")


@pytest.mark.parametrize(
    ("login", "message"), [({"secret": "wrong"}, "AADSTS7000215"), ({"audience": AKS_AUDIENCE}, "token is invalid")]
)
def test_a_wrong_login_is_refused(service, login, message):
    with pytest.raises(ClientAuthenticationError, match=message):
        connect(service, **login).agent_pools.get(*CLUSTER, "system")
