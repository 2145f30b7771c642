"""The Crusoe stand-in refuses what Crusoe refuses, and the check against the Swagger file can fail."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
from lab.crusoe.description import departures
from lab.crusoe.service import Crusoe, Exchange
from lab.crusoe.signing import ACCESS_KEY_ID, SECRET_KEY, expected_signature

PROJECTS = "/v1/organizations/projects"


@pytest.fixture(scope="module")
def crusoe():
    with Crusoe() as service:
        yield service


@pytest.mark.parametrize(
    ("target", "signed", "secret", "age", "status"),
    [
        (f"{PROJECTS}?b=1&a=2", f"{PROJECTS}?a=2&b=1", SECRET_KEY, 0, 200),
        (f"{PROJECTS}?a=1", PROJECTS, SECRET_KEY, 0, 401),
        (PROJECTS, PROJECTS.removeprefix("/v1"), SECRET_KEY, 0, 401),
        (PROJECTS, PROJECTS, "AAAA", 0, 401),
        (PROJECTS, PROJECTS, SECRET_KEY, 3600, 401),
        ("/v1/projects/other/kubernetes/nodepools", "/v1/projects/other/kubernetes/nodepools", SECRET_KEY, 0, 403),
    ],
)
def test_only_a_fresh_signature_of_this_request_passes(crusoe, target, signed, secret, age, status):
    moment = (datetime.now(UTC) - timedelta(seconds=age)).isoformat(timespec="seconds")
    authorization = f"Bearer 1.0:{ACCESS_KEY_ID}:{expected_signature(secret, 'GET', signed, moment)}"
    headers = {"X-Crusoe-Timestamp": moment, "Authorization": authorization}

    assert urllib3.request("GET", crusoe.url.removesuffix("/v1") + target, headers=headers).status == status


def test_the_swagger_check_sees_invented_missing_and_mistyped_fields(test_data):
    swagger = json.loads((test_data / "crusoe/swagger-v1.json").read_text())
    body = {"name": "a", "cluster_id": "c", "count": "2", "labels": {}}
    exchange = Exchange("POST", "/projects/{project_id}/kubernetes/nodepools", {"dry_run": "1"}, body, {})

    found = " ".join(departures(swagger, exchange))

    assert [word for word in ("dry_run", "product_name", "$.count", "labels", "operation") if word not in found] == []
