"""The collection as it is installed: in an empty place, and run from outside the checkout."""

import json
import os
import shutil
import subprocess

import pytest
from lab import quick
from lab.system import REPOSITORY

DRIVER = "580.178.04"


@pytest.fixture
def user(ansible, tmp_path):
    """The environment of someone with a new home, who has set no path for collections and no journal.

    The lab's aids to a quick start are off too, so each module is packed and started as it is for a user.
    """
    (tmp_path / "home").mkdir()
    unset = ("ANSIBLE_COLLECTIONS_PATH", "GPUFLEET_JOURNAL", "ANSIBLE_PIPELINING", *quick.VARIABLES)
    inherited = {name: value for name, value in ansible.environment.items() if name not in unset}
    return inherited | {"HOME": str(tmp_path / "home")}


@pytest.fixture
def shell(user):
    def run(*command):
        done = subprocess.run(
            command, env=user, cwd=user["HOME"], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def from_tarball(shell, directory):
    shell("ansible-galaxy", "collection", "build", REPOSITORY, "--output-path", directory)
    [archive] = directory.glob("*.tar.gz")
    shell("ansible-galaxy", "collection", "install", "--offline", archive)
    archive.unlink()


def from_git(shell, directory):
    """From a commit of the working tree, since HEAD is not what is being tested."""
    repository = directory / "gpufleet.git"
    shell("git", "init", "--bare", repository)
    git = ("git", "--git-dir", repository, "--work-tree", REPOSITORY, "-c", "user.name=lab", "-c", "user.email=lab")
    shell(*git, "add", "--all")
    shell(*git, "commit", "--message", "The working tree")
    shell("ansible-galaxy", "collection", "install", "--offline", f"git+file://{repository}")
    shutil.rmtree(repository)


def site(shell, home, example, *arguments):
    """Runs an example of the installed copy's own."""
    copy = home / ".ansible/collections/ansible_collections/gpufleet/core"
    assert [path for path in copy.rglob("*") if path.is_symlink() or path.name in ("lab", "__pycache__")] == []
    return shell("ansible-playbook", "-i", copy / "inventories/example" / example, "gpufleet.core.site", *arguments)


def test_a_tarball_takes_the_eks_example_to_validated_gpus(aws, cluster, shell, tmp_path):
    cluster.karpenter.install()
    from_tarball(shell, tmp_path)

    assert "NVIDIA L40S" in site(shell, tmp_path / "home", "eks.yml")

    assert [(each.instance_type, aws.ec2.used(each)) for each in aws.ec2.live_reservations()] == [("g6e.4xlarge", 1)]
    assert cluster.list("ConfigMap", "gpufleet-journal", labels="gpufleet.core/journal")


def test_a_git_url_takes_the_crusoe_example_to_validated_gpus(request, lab, cluster, shell, tmp_path):
    lab.crusoe.add_cluster(cluster)
    request.addfinalizer(lab.crusoe.reset)
    from_git(shell, tmp_path)

    output = site(shell, tmp_path / "home", "crusoe.yml", "-e", f"cmk_cluster_name={cluster.name}")

    assert "NVIDIA H100" in output
    assert [len(pool.instances) for pool in lab.crusoe.pools] == [2]


def test_ansible_core_alone_installs_it_and_pins_a_driver(request, host_lab, user, shell, bare_ansible, tmp_path):
    host = host_lab.add("gpu01")
    request.addfinalizer(lambda: host_lab.remove(host))
    user["PATH"] = f"{bare_ansible}:{os.defpath}"
    absent = "import importlib.util as u; print([n for n in ('boto3', 'kubernetes', 'jmespath') if u.find_spec(n)])"
    assert shell("python", "-c", absent) == "[]\n"
    from_tarball(shell, tmp_path)
    login = ("-i", "gpu01,", "-e", json.dumps(host.variables | host_lab.variables))

    shell("ansible-playbook", "gpufleet.core.pin_driver", *login, "-e", f"nvidia_driver_version={DRIVER}")

    assert DRIVER in host.run("cat /proc/driver/nvidia/version")
    assert any("nvidia" in name for name in host.holds())
    source = [
        f"{key}={host_lab.variables[f'nvidia_driver_{key}']}"
        for key in ("repository_url", "key_url", "key_fingerprint")
    ]
    arguments = " ".join((f"version={DRIVER}", *source))
    assert "gpu01 | SUCCESS" in shell(
        "ansible", "gpu01", *login, "-b", "-m", "gpufleet.core.nvidia_driver", "-a", arguments
    )
