"""OSMO's configuration in a Helm values file."""

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.reconciler import generated
from unit.providers.azure import test_osmo_pools
from unit.providers.azure.test_osmo_pools import BOTH, CPU, GPU, selecting, state

service, osmo, run = test_osmo_pools.service, test_osmo_pools.osmo, test_osmo_pools.run


class Values:
    """A values file, and runs that do not wait for Helm."""

    def __init__(self, osmo, run, path):
        self._osmo, self._run, self.path = osmo, run, path

    def run(self, pools, **given):
        return self._run(pools, **{"mode": "values", "values_file": str(self.path), "wait": False} | given)

    def read(self):
        return yaml.safe_load(self.path.read_text())

    def apply(self, *earlier):
        self._osmo.helm_upgrade(*earlier, self.read())


@pytest.fixture
def values(osmo, run, tmp_path):
    return Values(osmo, run, tmp_path / "values.yaml")


def test_a_values_file_carries_each_stage_once_helm_has_applied_the_last(osmo, run, tmp_path):
    osmo.version, path = "6.4", tmp_path / "values.yaml"
    path.write_text("global: {hostname: osmo.lab.test}\n")
    settings = {"mode": "values", "values_file": str(path), "default_pool": "cpu"}

    result = run(BOTH, wait=False, **settings)
    assert any("gpu has no KAI queue yet (osmo-pool-osmo-workflows-gpu)" in each for each in result["warnings"])
    with pytest.raises(FleetError, match="helm upgrade must apply"):
        run(BOTH, seconds=0.3, **settings)
    osmo.helm_upgrade(yaml.safe_load(path.read_text()))
    assert not run(BOTH, **settings)["changed"]

    with pytest.raises(FleetError, match="serve the change to gpu"):
        run({"cpu": CPU}, seconds=0.5, **settings)
    assert yaml.safe_load(path.read_text())["services"]["configs"]["pools"]["gpu"]["enable_maintenance"]
    osmo.after("GET workflow", lambda _call: osmo.helm_upgrade(yaml.safe_load(path.read_text())), times=None)
    run({"cpu": CPU}, **settings)
    assert sorted(osmo.pools) == ["cpu", "default"]
    assert yaml.safe_load(path.read_text())["global"] == {"hostname": "osmo.lab.test"}


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_missing_or_stale_values_file_loses_nothing_that_is_served(osmo, values, is_stale):
    values.run({"cpu": CPU})
    old = values.path.read_text()
    values.run(BOTH | {"gpu": GPU | {"osmo": {"pool": {"max_exec_timeout": "2d"}}}}, default_pool="gpu")
    values.apply()
    osmo.submit("train", "gpu")
    before = state(osmo)
    values.path.write_text(old if is_stale else "")

    with pytest.raises(FleetError, match="workflow train"):
        values.run({"cpu": CPU}, default_pool="cpu")
    assert [step["action"] for step in values.run({}, purge=False)["plan"]] == ["record"]
    values.apply()
    assert state(osmo) == before
    assert not values.run({}, purge=False)["changed"]


@pytest.mark.parametrize("entry", [GPU, {"state": "absent"}])
def test_a_pool_from_other_values_is_refused_by_name(osmo, values, entry):
    made = generated({"gpu": GPU}, {})[0]
    osmo.helm_upgrade({"services": {"configs": {"pools": made["pools"], "podTemplates": made["pod_templates"]}}})

    with pytest.raises(FleetError, match="the pool gpu from other Helm values"):
        values.run({"gpu": entry, "cpu": CPU}, default_pool="cpu", seconds=1, allow_adopt=True)
    assert not values.path.exists()


def test_a_pool_that_other_values_bring_back_after_its_drop_is_named(osmo, values):
    values.run(BOTH)
    copy = values.read()
    values.apply(copy)
    osmo.after("GET workflow", lambda _call: values.apply(copy), times=None)

    with pytest.raises(FleetError, match="the pool gpu from other Helm values"):
        values.run({"cpu": CPU}, wait=True, seconds=8)


def test_a_key_taken_out_of_a_template_is_awaited(values):
    values.run(selecting({"zone": "1"}))
    values.apply()

    with pytest.raises(FleetError, match="helm upgrade must apply"):
        values.run({"gpu": GPU}, wait=True, seconds=0.5)


def test_the_rest_of_a_values_file_keeps_its_meaning(osmo, values):
    values.path.write_text(
        'other: {tag: "1234e56", "y": "089", at: 12:30, day: 2027-03-01T18:00:00Z, port: 80}\n'
        "services: {configs: {pools: {default: {platforms: {default: null}}}}}\n"
    )
    values.run({"gpu": GPU})
    values.apply()

    expected = 'other: tag: "1234e56" "y": "089" at: "12:30" day: "2027-03-01T18:00:00Z" port: 80 '
    assert " ".join(values.path.read_text().split()).startswith(expected)
    assert list(osmo.pools["default"]["platforms"]) == ["gpu_platform"]
