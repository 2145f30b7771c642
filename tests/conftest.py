"""The lab as fixtures. Its parts last for the whole run, and each test finds them empty.

The lab is imported inside the fixtures, so that unit tests pay nothing for it.
"""

import contextlib
import gc
import os
from pathlib import Path

import pytest

# These take long to start, so with several workers all their tests go to one.
HEAVY_FIXTURES = ("real_lab", "other_cluster", "azurite")


def pytest_configure(config):
    """With `-n`, this process holds the machine's lock for all its workers, each of which has a lab of its own."""
    # The stand-ins load hundreds of megabytes that stay, which the collector would scan again and again.
    gc.set_threshold(100_000, 50, 100)
    if config.getoption("numprocesses"):
        from lab.system import machine_lock, schedule_as_batch

        schedule_as_batch()
        turn = contextlib.ExitStack()
        turn.enter_context(machine_lock())
        config.add_cleanup(turn.close)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Order the tests so that both cores stay busy and the workers end together.

    Those that need no lab mostly wait, so they run first, beside the linters. The rest go from long to short.
    """
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        shared = [name for name, found in item._fixtureinfo.name2fixturedefs.items() if found[-1].scope == "module"]
        if heavy := [name for name in HEAVY_FIXTURES if name in item.fixturenames]:
            item.add_marker(pytest.mark.xdist_group(heavy[0]))
        elif shared:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))

    def shortness(item):
        alone = not item.get_closest_marker("xdist_group")
        return "lab" in item.fixturenames, alone, *(name not in item.fixturenames for name in ("host_lab", "ansible"))

    items.sort(key=shortness)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failed test shows the end of what Ansible printed last."""
    report = yield
    if report.failed and call.when == "call" and "ansible" in item.funcargs:
        report.sections.append(("Ansible's last run", item.funcargs["ansible"].last_output[-6000:]))
    return report


@pytest.fixture(scope="session")
def test_data():
    """The directory of third-party samples."""
    if not os.environ.get("GPUFLEET_TEST_DATA"):
        pytest.skip("GPUFLEET_TEST_DATA is not set")
    return Path(os.environ["GPUFLEET_TEST_DATA"])


@pytest.fixture(scope="session")
def lab(request):
    from lab import controllers, nodes
    from lab.fleet import Lab, why_no_hosts
    from lab.lyceum import cli

    wanted = {name for item in request.session.items for name in item.fixturenames}
    with_hosts = "host_lab" in wanted and not why_no_hosts()
    if "real_lab" in wanted and not nodes.unavailable():
        nodes.prepare()
    for fixture, libraries in (("old_ansible", True), ("bare_ansible", False)):
        if fixture in wanted:
            controllers.oldest(libraries=libraries)
    if "lyceum_cli" in wanted:
        cli.prepare()
    with_clusters = bool(wanted & {"cluster", "other_cluster", "real_lab"})
    with Lab(clusters=with_clusters, hosts=with_hosts, aided=True) as running:
        yield running


@pytest.fixture
def aws(lab):
    yield lab.aws
    lab.aws.reset()


@pytest.fixture
def ansible(lab, aws):
    yield lab.ansible
    lab.ansible.reset()


@pytest.fixture
def warm(lab, ansible):
    """Runs modules as `ansible` does, in its environment and with its journal, but without starting Ansible."""
    return lab.warm


@pytest.fixture
def cluster(request, lab, aws):
    """The EKS cluster ml-east."""
    yield from use_cluster(request, lab, "ml-east")


@pytest.fixture
def other_cluster(request, lab, aws):
    """The EKS cluster ml-west, in the same account and Region."""
    yield from use_cluster(request, lab, "ml-west")


@pytest.fixture
def azure(lab, monkeypatch):
    """Azure, with Ansible logged in to it. Only here, because a journal in Azure reads the same variables."""
    for name, value in lab.azure.environment.items():
        monkeypatch.setitem(lab.ansible.environment, name, value)
    yield lab.azure
    lab.ansible.reset()
    lab.azure.reset()


@pytest.fixture
def aks_cluster(cluster, azure):
    """The AKS cluster robotics, on ml-east's control plane."""
    azure.add_cluster(cluster)
    yield cluster
    azure.reset()  # or its autoscaler could write into the next test's cluster


@pytest.fixture
def google(lab, monkeypatch):
    """Google Cloud, with Ansible logged in to it. Only here, because a journal in GCS reads the same variables."""
    for name, value in lab.google.environment.items():
        monkeypatch.setitem(lab.ansible.environment, name, value)
    yield lab.google
    lab.ansible.reset()
    lab.google.reset()


@pytest.fixture
def gke_cluster(cluster, google):
    """The regional GKE cluster vision, on ml-east's control plane."""
    google.add_cluster(cluster)
    yield cluster
    google.reset()  # or its groups could write into the next test's cluster


@pytest.fixture
def osmo(lab, request, monkeypatch):
    """OSMO, with Ansible logged in to it. In a test that has a cluster, its workflows run there as pods."""
    lab.osmo.cluster = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    for name, value in lab.osmo.environment.items():
        monkeypatch.setitem(lab.ansible.environment, name, value)
    yield lab.osmo
    lab.ansible.reset()
    lab.osmo.reset()


@pytest.fixture(scope="session")
def real_lab(lab):
    from lab import nodes

    if reason := nodes.unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with nodes.RealCluster("on-prem", lab.directory / "on-prem", lab.aws) as cluster:
        yield cluster


@pytest.fixture
def real_cluster(lab, real_lab):
    """A cluster outside any cloud, whose nodes are real kubelets that run real containers."""
    real_lab.wake()
    real_lab.grant_admin()
    yield real_lab
    lab.ansible.reset()
    real_lab.reset()
    real_lab.rest()


@pytest.fixture(scope="session")
def host_lab(lab):
    from lab.fleet import why_no_hosts

    if reason := why_no_hosts():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return lab.hosts


@pytest.fixture
def cluster_inventory(lab, cluster):
    """A directory with inventories/lab, less its SSH hosts."""
    with lab.inventory(hosts=False) as directory:
        yield directory


@pytest.fixture
def lab_inventory(lab, cluster, host_lab):
    """A directory with all of inventories/lab, on two fresh SSH hosts."""
    with lab.inventory(hosts=True) as directory:
        yield directory


@pytest.fixture
def lyceum_cli(lab, tmp_path):
    """The vendor's CLI, pointed at the lab's stand-in."""
    from lab.lyceum.cli import LyceumCli

    return LyceumCli(tmp_path / "home", lab.lyceum.url)


@pytest.fixture(params=["lyceum", "crusoe"])
def vms(request, tmp_path, monkeypatch):
    """Drives the VM modules against a stand-in of its own, on each provider in turn. It needs no lab."""
    from lab.crusoe.service import Crusoe
    from lab.lyceum.service import Lyceum
    from vm_driver import Driver

    with {"lyceum": Lyceum, "crusoe": Crusoe}[request.param]() as service:
        for name in [name for name in os.environ if name.startswith(("CRUSOE_", "LYCEUM_"))]:
            monkeypatch.delenv(name)
        for name, value in (service.environment | {"HOME": str(tmp_path), "no_proxy": "*"}).items():
            monkeypatch.setenv(name, value)
        yield Driver(request.param, service, tmp_path / "journal")


@pytest.fixture
def clouds(tmp_path, monkeypatch):
    """Stand-ins of its own for all the VM clouds. It needs no lab."""
    from clouds import Clouds

    with Clouds(tmp_path, monkeypatch) as together:
        yield together


def use_cluster(request, lab, name):
    cluster = lab.cluster(name)
    if request.node.get_closest_marker("cluster_admin"):
        cluster.grant_admin()
    yield cluster
    lab.ansible.reset()  # a run that is still going must not write into the next test's cluster
    cluster.reset()
    cluster.rest()
