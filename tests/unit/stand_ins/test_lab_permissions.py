"""The stand-ins refuse what the manual's policy and role lack."""

import pytest
from lab.aws import iam
from lab.azure import roles
from lab.azure.catalog import CLUSTER_ID
from lab.calls import Call, Refusal


@pytest.mark.parametrize(
    ("service", "operation", "params"),
    [
        ("ec2", "DeleteVpc", {}),
        ("s3", "DeleteObject", {"Key": "gpufleet/record.json"}),
        ("s3", "PutObject", {"Key": "elsewhere/record.json"}),
    ],
)
def test_aws_refuses_another_action_or_resource(service, operation, params):
    with pytest.raises(Refusal, match="No identity-based policy"):
        iam.authorise(Call(service, operation, params, writes=True))


def test_azure_refuses_another_action():
    roles.authorise("POST", f"{CLUSTER_ID}/listClusterUserCredential", {})
    with pytest.raises(Refusal, match="managedClusters/listClusterAdminCredential/action"):
        roles.authorise("POST", f"{CLUSTER_ID}/listClusterAdminCredential", {})
