"""The pure rules for a Helm release."""

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm import objects, plan, spec
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm.client import Address
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait

WANTED = spec.Wanted(spec.Chart.parse("demo", "1.0.0", "https://a.test"), {"image": {"tag": "1"}})
DEPLOYED = plan.Release(2, "deployed", "demo", "1.0.0", plan.description_of(WANTED), WANTED.values, {}, ours=True)


def stages(release, wanted=WANTED):
    world = plan.ReleaseWorld(Address("ml", "demo"), wanted, release, plan.Preview({}, {}))
    return ["wait" if isinstance(each, Wait) else each.action for each in plan.plan_release(world)]


def test_the_same_version_from_a_mirror_is_no_change():
    mirrored = replace(WANTED, chart=spec.Chart.parse("demo", "v1.0.0", "oci://b.test/charts/"))

    assert mirrored.chart.reference == "oci://b.test/charts/demo"
    assert plan.reasons_to_deploy(mirrored, DEPLOYED, ()) == []


@pytest.mark.parametrize(
    ("changes", "missing", "reason"),
    [
        ({"status": "failed"}, (), "revision 2 is failed"),
        ({"description": "Rollback to 1"}, (), "the declared chart"),
        ({"values": {"image": {"tag": 1}}}, (), "differ: image.tag"),
        ({"values": {**WANTED.values, "extra": None}}, (), "differ: extra"),
        ({}, ("Service demo",), "missing: Service demo"),
    ],
)
def test_each_reason_to_upgrade_is_named(changes, missing, reason):
    (found,) = plan.reasons_to_deploy(WANTED, replace(DEPLOYED, **changes), missing)

    assert reason in found


def test_a_pending_release_is_awaited_until_it_is_abandoned():
    pending = replace(DEPLOYED, status="pending-upgrade")

    assert stages(pending) == ["wait", "upgrade"]
    assert stages(replace(pending, abandoned=True)) == ["unlock", "upgrade"]
    assert stages(replace(pending, abandoned=True, status="pending-install")) == ["unlock", "install"]
    assert stages(replace(pending, abandoned=True), wanted=None) == ["uninstall"]
    with pytest.raises(FleetError, match="half uninstalled"):
        stages(replace(pending, abandoned=True, status="uninstalling"))


def test_an_edit_to_a_local_chart_counts_without_a_new_version(tmp_path):
    (tmp_path / "Chart.yaml").write_text("version: 1.0.0")
    before = spec.Chart.parse(str(tmp_path), None, None)
    (tmp_path / "values.yaml").write_text("size: 2")

    assert spec.Chart.parse(str(tmp_path), None, None).fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("chart", "version", "message"),
    [
        ("demo", None, "needs chart_version"),
        ("demo", 1.10, "exact version"),
        ("demo", "^1.0.0", "no range"),
        ("oci://me:hunter2@a.test/demo", "1.0.0", "no login"),
        ("/no/such/chart", None, "no chart at"),
    ],
)
def test_a_chart_that_is_not_pinned_or_not_there_is_refused(chart, version, message):
    with pytest.raises(FleetError, match=message):
        spec.Chart.parse(chart, version, None)


def test_secrets_are_known_by_their_key_and_hidden_in_a_diff():
    values = {"auth": {"apiKey": "sesame", "secretName": "login"}, "env": [{"name": "HF_TOKEN", "value": "hf_123"}]}
    secrets = list(spec.secret_values(values))
    old = {"ConfigMap a": {"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"url": "?key=sesame"}}}

    assert secrets == ["sesame", "hf_123"]
    assert objects.shown_changes(old, {}, secrets)[0]["ConfigMap a"]["data"] == {"url": "?key=(hidden)"}
