"""Fixtures that several integration tests share."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _azurite_is_cached(request):
    """Used by every test so that it comes before the lab, which has no network."""
    from lab.stores import azurite

    if any("azurite" in item.fixturenames for item in request.session.items):
        azurite.prepare()


@pytest.fixture(scope="session", autouse=True)
def _opentofu_is_cached(request):
    """Used by every test, for the same reason."""
    import opentofu

    if any("tofu" in item.fixturenames for item in request.session.items):
        opentofu.prepare()


@pytest.fixture(scope="session", autouse=True)
def _lab_comes_first(request, _azurite_is_cached, _opentofu_is_cached):
    """If the run has a lab, the tests that bring stand-ins of their own have no route out either."""
    if any("lab" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("lab")


@pytest.fixture
def tofu(tmp_path):
    from opentofu import OpenTofu

    (tmp_path / "tofu").mkdir()
    return OpenTofu(tmp_path / "tofu")


@pytest.fixture(scope="session")
def azurite(lab):
    """It lasts for the whole run, and each `add_container()` gives a new container."""
    from lab.stores import azurite

    with azurite.Azurite(lab.directory / "azurite") as running:
        yield running


@pytest.fixture
def gcs():
    from lab.stores.gcs import Gcs

    with Gcs() as running:
        yield running


@pytest.fixture
def cloud(lab):
    yield lab.lyceum
    lab.lyceum.reset()


@pytest.fixture
def vm_hosts(cloud, host_lab):
    from lab.vms import VmHosts

    with VmHosts(cloud, host_lab) as hosts:
        yield hosts


@pytest.fixture(scope="session")
def pinned_original(lab, host_lab):
    """A host with the driver 580.178.04. A copy of its disk costs far less than another install."""
    host = host_lab.add("pinned")
    variables = host.variables | host_lab.variables | {"nvidia_driver_version": "580.178.04"}
    play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.nvidia_driver"]}
    run = lab.ansible.playbook([play], {"all": {"hosts": {host.name: variables}}})
    assert run.rc == 0, run.output
    yield host
    host_lab.remove(host)


@pytest.fixture
def play(ansible):
    """Runs a playbook on a fleet of Lyceum VMs, which by default has the one host train-01."""
    from fleets import KEY

    def run(playbook, *arguments, hosts=("train-01",), env=None, meanwhile=None, **variables):
        declared = {"gpufleet_name": "research", "nvidia_driver_version": "580.178.04", "gpu_vm_provider": "lyceum"}
        declared |= {"gpu_vm_hardware_profile": "l40s", "gpu_vm_ssh_public_key": KEY, **variables}
        group = {"hosts": dict.fromkeys(hosts), "vars": declared}
        job = ansible.start_playbook(playbook, {"gpu_hosts": {"children": {"gpu_vms": group}}}, *arguments, env=env)
        if meanwhile:
            meanwhile(job)
        done = job.wait()
        assert "Traceback" not in done.output
        return done

    return run


@pytest.fixture(scope="session")
def old_module_server(lab):
    from lab import controllers, quick

    with quick.serving_modules(controllers.oldest(libraries=True) / "python") as variables:
        yield variables


@pytest.fixture
def old_ansible(ansible, old_module_server):
    """The environment for a run on the oldest supported ansible-core."""
    from lab import controllers

    return old_module_server | {"PATH": f"{controllers.oldest(libraries=True)}:{ansible.environment['PATH']}"}


@pytest.fixture
def bare_ansible():
    """The programs of the oldest supported ansible-core, with none of our libraries."""
    from lab import controllers

    return controllers.oldest(libraries=False)
