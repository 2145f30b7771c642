"""What differs between package managers and sources. Molecule's `hosts` scenario has the life cycle."""

from __future__ import annotations

import json
import os

import pytest
from lab.hosts import debian_lists, enterprise, rpms
from lab.system import wait_until

PINNED, NEW = "580.178.04", "595.91.07"
LOCKS = "/etc/dnf/plugins/versionlock.list"
STREAM = "/etc/dnf/modules.d/nvidia-driver.module"


@pytest.fixture
def lab_hosts(host_lab):
    earlier = set(host_lab.hosts)
    yield host_lab
    for host in set(host_lab.hosts) - earlier:
        host_lab.remove(host)


@pytest.fixture
def start(ansible):
    def start_module(host, options, *arguments, module="nvidia_driver"):
        task = {f"gpufleet.core.{module}": options}
        play = {"hosts": "all", "gather_facts": False, "become": True, "tasks": [task]}
        return ansible.start_playbook([play], {"all": {"hosts": {host.name: host.variables}}}, *arguments)

    return start_module


@pytest.fixture
def run(start):
    return lambda *arguments, **options: start(*arguments, **options).wait().result


def mirror(server, directory, **options):
    keys = {"key_url": f"{server.url}/nvidia.pub", "key_fingerprint": server.fingerprint}
    return {"repository_url": f"{server.url}/{directory}", "version": PINNED, **keys, **options}


def actions(result):
    return [step["action"] for step in result["plan"]]


def test_dnf_plans_without_a_trace_and_trusts_only_the_declared_key(lab_hosts, run):
    host, server = lab_hosts.add_enterprise("el9", 9), lab_hosts.rpm_repository

    def files():
        return {name: state for name, state in host.written().items() if not name.startswith("var/lib/rpm/")}

    untouched = files()
    planned = run(host, mirror(server, "rhel9"), "--check", "--diff")
    assert actions(planned)[:4] == ["configure", "pin", "install", "hold"], planned
    arriving = planned["diff"]["after"]["NVIDIA driver"]
    # dkms and nvidia-kmod-common would each be content with something newer.
    assert arriving["nvidia-modprobe"] == f"3:{PINNED}-1.el"
    assert [name for name in arriving if name.startswith("kernel") and enterprise.KERNEL not in name] == []
    assert f"Choose one of {PINNED}, 580.105.08" in run(host, mirror(server, "rhel9", version="580.1"))["msg"]
    assert files() == untouched

    stranger = (server.directory / "distribution.fingerprint").read_text()
    wrong_key = {"key_url": f"{server.url}/distribution.pub", "key_fingerprint": stranger}
    assert "GPG check FAILED" in run(host, mirror(server, "rhel9", **wrong_key))["msg"]
    toolkit = mirror(server, "toolkit", version="1.19.1", **wrong_key)
    assert "the key is the one that signs it" in run(host, toolkit, module="nvidia_toolkit")["msg"]
    assert "nvidia" not in host.run("rpm -qa; ls /etc/yum.repos.d /etc/dnf/modules.d")


def test_dnf_keeps_the_stream_and_the_locks_after_a_failure(lab_hosts, run):
    host, options = lab_hosts.add_enterprise("el9", 9), mirror(lab_hosts.rpm_repository, "rhel9")
    host.run("dnf versionlock add bash")
    assert run(host, options).get("installed_version") == PINNED
    before, packages = host.run(f"cat {STREAM} {LOCKS}"), host.run("rpm -qa | sort")
    assert "stream=580-open" in before
    assert "bash-0:5.1.8-9.*" in before

    host.run("mount --bind -o ro /usr/src /usr/src")
    assert "dnf failed" in run(host, {**options, "version": NEW})["msg"]
    assert host.run(f"cat {STREAM} {LOCKS}") == before
    # rpm carries on after one package fails, so the old pin has a mixed driver to mend.
    assert NEW in host.run("umount /usr/src; rpm -qa")
    assert actions(run(host, options))[0] == "downgrade"
    assert host.run("rpm -qa | sort") == packages

    info = run(host, {}, module="nvidia_gpu_info")
    assert "gpufleet-nvidia-driver" in json.dumps(info)


def test_a_stock_host_gets_dkms_from_epel_and_nothing_else(lab_hosts, run):
    host, server = lab_hosts.add_enterprise("el9", 9), lab_hosts.rpm_repository
    host.run("rm /etc/yum.repos.d/tools.repo")
    assert "set epel_url" in run(host, mirror(server, "rhel9"))["msg"]
    options = mirror(server, "rhel9", epel_url=f"{server.url}/epel")
    assert "Change epel_key_fingerprint only" in run(host, options)["msg"]

    options["epel_key_fingerprint"] = (server.directory / "distribution.fingerprint").read_text()
    planned = run(host, options, "--check")
    assert planned["plan"][0]["reason"].startswith(f"dkms alone from {server.url}/epel/9/")
    assert host.run("ls /etc/yum.repos.d") == "baseos.repo\n"
    real = run(host, options)
    assert (real["plan"], real["loaded_version"]) == (planned["plan"], PINNED)
    assert (planned["next_version"], real["next_version"]) == (PINNED, None)
    assert host.run("dnf --quiet repoquery --repo=gpufleet-epel-dkms --queryformat=%{name}") == "dkms\n"
    assert run(host, options)["changed"] is False

    assert "remove" in actions(run(host, {"state": "absent"}))
    assert "gpufleet" not in host.run("ls /etc/yum.repos.d /etc/pki/rpm-gpg")


def add_archive(host, server, distribution):
    name = rpms.ARCHIVES[distribution]
    host.run(f"echo '{enterprise.repository_text(name, f'{server.url}/{name}')}' > /etc/yum.repos.d/{name}.repo")


def test_almalinuxs_own_module_is_not_built_and_must_fit_the_kernel(lab_hosts, run):
    host, options = lab_hosts.add_enterprise("alma", 9), {"source": "distribution", "version": PINNED}
    host.run("sed -i s/rocky/almalinux/ /usr/lib/os-release")
    host.run("printf '#!/bin/sh\\necho SecureBoot enabled\\n' | install /dev/stdin /usr/bin/mokutil")
    assert "dnf install almalinux-release-nvidia-driver" in run(host, options)["msg"]

    add_archive(host, lab_hosts.rpm_repository, "almalinux")
    # With the newer kernel there already, only the modules' own files tell which of them fits.
    host.run(f"dnf --assumeyes install kernel-core-{rpms.KERNELS[1]}")
    assert f"Set kernel to {rpms.KERNELS[1]}" in run(host, {**options, "version": NEW})["msg"]
    real = run(host, options)
    assert (actions(real)[:2], real["loaded_version"]) == (["install", "hold"], PINNED), real
    assert "kmod-nvidia-open-3:" in host.run(f"cat {LOCKS}")
    assert "dkms" not in host.run("rpm -qa")


def test_amazons_own_driver_at_the_newest_revision_and_then_at_a_declared_one(lab_hosts, run):
    host, options = lab_hosts.add_enterprise("amazon", 9), {"source": "distribution", "version": PINNED}
    host.run("printf 'ID=amzn\\nVERSION_ID=2023\\n' > /usr/lib/os-release")
    add_archive(host, lab_hosts.rpm_repository, "amzn")
    packages = run(host, options)["packages"]
    assert (packages["kmod-nvidia-open-dkms"], packages["nvidia-modprobe"]) == (f"3:{PINNED}-1.el", f"3:{PINNED}-2.el")

    packages["nvidia-modprobe"] = f"3:{PINNED}-1.el"
    assert run(host, {**options, "package_versions": packages})["packages"] == packages
    assert f"nvidia-modprobe-3:{PINNED}-1.el" in host.run(f"cat {LOCKS}")


def test_dnf_moves_the_modules_and_the_locks_to_another_kernel(lab_hosts, run):
    host, options = lab_hosts.add_enterprise("el9", 9), mirror(lab_hosts.rpm_repository, "rhel9")
    old, new = rpms.KERNELS
    host.run(f"dnf --assumeyes install kernel-modules-extra-{old} kernel-modules-internal-{old}")
    assert run(host, options)["installed_version"] == PINNED
    assert f"kernel-modules-internal-0:{old}" in host.run(f"cat {LOCKS}")

    options["kernel"] = f"{new}.{os.uname().machine}"
    planned, real = run(host, options, "--check"), run(host, options)
    assert (real["plan"], actions(real)[-1]) == (planned["plan"], "release"), real
    parts = ("core", "devel", "devel-matched", "modules-extra")
    assert set(host.run(f"grep ^kernel {LOCKS}").split()) == {f"kernel-{part}-0:{new}.*" for part in parts}

    run(host, {"state": "absent"})
    assert host.run(f"cat {LOCKS}").split() == []


def test_apt_releases_the_kernel_that_was_pinned_before_and_no_other(lab_hosts, run):
    host, options = lab_hosts.add("gpu"), mirror(lab_hosts.repository, "debian12")
    for name in ("linux-image-7.0.0-1", "linux-headers-7.0.0-1", "linux-image-7.0.0-2"):
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: stand-in"
        host.run(f"cd /tmp; mkdir -p k/DEBIAN; echo '{control}' > k/DEBIAN/control; dpkg-deb -b k; dpkg -i k.deb")
    host.run("mkdir -p /lib/modules/7.0.0-1/build; apt-mark hold linux-image-7.0.0-2")
    assert run(host, {**options, "kernel": "7.0.0-1"})["installed_version"] == PINNED
    assert "linux-image-7.0.0-1" in host.holds()

    assert "release" in actions(run(host, options))
    running = {f"linux-{part}-{os.uname().release.lower()}" for part in ("image", "headers")}
    assert {name for name in host.holds() if name.startswith("linux")} == running | {"linux-image-7.0.0-2"}


def test_apt_waits_for_the_lock_and_mends_an_interrupted_run(lab_hosts, start):
    host = lab_hosts.add("gpu")
    lock = "import fcntl, time; file = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(file, 2); time.sleep(99)"
    host.run(f'touch /var/lib/dpkg/updates/0000; systemd-run --unit=rival python3 -c "{lock}"')
    job = start(host, mirror(lab_hosts.repository, "debian12"))
    wait_until(lambda: "waiting for another package manager" in job.stderr, "the wait to show", timeout=30)
    assert host.packages() == {}

    host.run("systemctl stop rival")
    assert job.wait().result["installed_version"] == PINNED
    assert host.run("dpkg --audit; ls /var/lib/dpkg/updates") == ""
    assert '"libnvidia-.*$"' in host.run("apt-config dump Unattended-Upgrade::Package-Blacklist")


def test_the_plan_for_an_older_driver_from_debians_real_archive(lab_hosts, run):
    archive = lab_hosts.debian_archive
    host = lab_hosts.add("debian", files=debian_lists.host_files(archive.directory, archive.url))
    older, *_between, newest = debian_lists.versions(archive.directory, "nvidia-kernel-dkms")
    options = {"source": "distribution", "version": older.split("-")[0], "module_flavour": "proprietary"}

    # A container runs its machine's kernel, which Debian does not have.
    kernel = run(host, options, "--check")["msg"].partition("Set kernel to one of ")[2].split(",")[0]
    planned = run(host, {**options, "kernel": kernel}, "--check", "--diff")

    assert actions(planned)[:3] == ["pin", "install", "hold"], planned
    arriving, held = (planned["diff"]["after"][name] for name in ("NVIDIA driver", "NVIDIA driver packages"))
    driver = {"nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "libnvidia-ml1", "firmware-nvidia-gsp"}
    assert {arriving[name] for name in driver} == {older}
    # Debian builds this one tool from a source of its own, and offers it at one version only.
    assert {name for name, version in arriving.items() if version == newest} <= {"nvidia-modprobe"}
    others = ("nvidia-persistenced", "nvidia-modprobe", f"linux-image-{kernel}", f"linux-headers-{kernel}")
    assert {*driver, *others} <= set(held["held"])
    assert not any(path.endswith(".deb") for _address, path in archive.requests)
