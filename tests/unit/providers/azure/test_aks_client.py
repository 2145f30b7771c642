"""Signing in to Azure and reading its answers, with the real azure-identity against the stand-in."""

import pytest
from aks_driver import options_for, use_only
from ansible_collections.gpufleet.core.plugins.module_utils._core import limits
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.client import Azure as Client
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.info import list_pools
from lab.azure.catalog import CLIENT_ID, SECRET, TENANT
from lab.azure.service import Azure


@pytest.fixture(scope="module")
def running():
    with Azure() as service:
        yield service


@pytest.fixture
def arm(running, monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, running.environment)
    running.reset()
    return running


def names(**options):
    return list(list_pools(options_for({}, **options), Deadline(5))["pools"])


def test_a_federated_token_and_a_profile_sign_in_too(arm, monkeypatch, tmp_path):
    monkeypatch.delenv("AZURE_SECRET")
    (tmp_path / "token").write_text(SECRET + "\n")
    (tmp_path / ".azure").mkdir()
    (tmp_path / ".azure/credentials").write_text(f"[ops]\ntenant={TENANT}\nclient_id={CLIENT_ID}\nsecret={SECRET}\n")

    assert names(oidc_token_file_path=str(tmp_path / "token")) == ["system"]
    assert names(auth_source="credential_file", azure_profile="ops") == ["system"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secret": "wrong-secret"}, "Cannot sign in to Azure.*AADSTS7000215"),
        ({"tenant": "elsewhere"}, "Cannot sign in to Azure"),
        ({"secret": ""}, "credentials are incomplete"),
        ({"subscription_id": ""}, "Set subscription_id"),
        ({"auth_source": "credential_file"}, r"no section \[default\]"),
        ({"cloud_environment": "Mars"}, "Give one of AzureCloud"),
        ({"adfs_authority_url": ""}, "set adfs_authority_url"),
        ({"cluster_name": "robot?ics"}, r"no AKS cluster 'robot\?ics' in the resource group 'rg-robotics'"),
    ],
)
def test_a_bad_connection_is_named(arm, options, message):
    with pytest.raises(FleetError, match=message) as caught:
        names(**options)
    assert "wrong-secret" not in str(caught.value)


def test_every_page_is_read_through_throttling_and_an_outage(arm):
    arm.add_pool("cpu", "Standard_D4ds_v5")
    arm.settings.page_size = 1
    arm.throttle("list_pools", nth=2, seconds=0)
    arm.fail("get_cluster", status=503)

    assert names() == ["system", "cpu"]


@pytest.mark.usefixtures("arm")
def test_a_reply_is_held_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "REPLY_BYTES", 100)

    with pytest.raises(FleetError, match="The reply from Azure is over"):
        names()


def test_a_pause_that_outlasts_the_deadline_is_not_cut_short_by_a_retry(arm):
    arm.throttle("get_cluster", seconds=60)

    with pytest.raises(FleetError, match="waiting for Azure to stop throttling"):
        list_pools(options_for({}), Deadline(1))
    assert len(arm.calls("get_cluster")) == 1


@pytest.mark.parametrize("flat", [True, False])
def test_both_error_shapes_give_azures_reason(arm, flat):
    arm.settings.flat_errors = flat
    arm.fail("list_pools", "AuthorizationFailed", 403)

    with pytest.raises(FleetError, match="403: AuthorizationFailed: The lab was told"):
        names()


def test_the_token_follows_no_link_to_another_address(arm):
    with Azure() as other:
        arm.settings.page_size = 1
        arm.add_pool("cpu", "Standard_D4ds_v5")
        client, own_url = Client(options_for({}), Deadline(5)), arm.url
        arm.url = other.url
        try:
            with pytest.raises(FleetError, match="must not get the token"):
                list(client.find(f"{client.subscription}/providers/Microsoft.Compute/skus", "2021-07-01"))
        finally:
            arm.url = own_url
        assert not other.calls()
