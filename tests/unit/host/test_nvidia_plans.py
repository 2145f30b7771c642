"""The pure rules for the driver, the toolkit and validation."""

from __future__ import annotations

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver import (
    catalogue,
    driver_plan,
    package_plan,
    spec,
)
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection import validation
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection.pins import PIN_KEYS
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages import dnf, dnf_files
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.model import (
    FileChange,
    Installed,
    Transaction,
)
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.openpgp import keys_in
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.gpus import KernelModule
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.host import Platform
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.variables import ROLE_VARIABLES
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation import baseline

VERSION = "580.178.04"
UBUNTU = Platform("ubuntu", "24.04", "aarch64", "6.8.0-1-aws")
DEBIAN = Platform("debian", "12", "x86_64", "6.1.0-50-amd64")
ROCKY = Platform("rocky", "9.5", "x86_64", "5.14.0-503.el9.x86_64")
ALMA = Platform("almalinux", "9.5", "x86_64", ROCKY.kernel)
COMPONENTS = ("persistenced", "fabric_manager", "nvlsm", "imex")
PINNED = dict.fromkeys(("nvidia-kernel-open-dkms", "nvidia-driver-cuda"), Installed(f"{VERSION}-1", held=True))


def driver(platform=DEBIAN, current_flavour=None, components=(), **options):
    unset = dict.fromkeys(("repository_url", "key_url", "key_fingerprint", "module_flavour"))
    options = {**unset, "version": VERSION, "allow_reboot": False, **options}
    return spec.DriverSpec.from_options(options, platform, current_flavour, frozenset(components))


def actions(plan):
    return [step.action for step in steps_in(plan)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"version": 580.10}, "Put it in quotes"),
        ({"version": 580}, "exact version"),
        ({"version": "latest"}, "exact version"),
        ({"version": "580.178.04-1"}, "no package revision"),
        ({"version": "580.178.04\nPin-Priority: 1"}, "exact version"),
        ({"version": "615.71.09", "module_flavour": "proprietary"}, "no proprietary"),
        ({"repository_url": "http://mirror/a b"}, "plain http"),
        ({"repository_url": "https://user:word@mirror/cuda"}, "auth.conf.d"),
        ({"key_fingerprint": "3BF863CC"}, "whole fingerprint"),
        ({"platform": Platform("rocky", "7.9", "x86_64", "3.10")}, "rocky 7.9 on x86_64, which is not supported"),
        ({"version": None}, "version is not set"),
        ({"kernel": "6.1.0-50 --purge"}, "uname -r"),
        ({"source": "mirror"}, "set repository_url"),
        ({"source": "distribution", "repository_url": "http://mirror"}, "Unset repository_url"),
        ({"source": "distribution", "platform": ROCKY}, "No driver of rocky 9.5's own"),
        ({"source": "distribution", "components": {"fabric_manager"}}, "debian does not package"),
        ({"source": "distribution", "platform": ALMA, "module_flavour": "proprietary"}, "only the open module"),
        ({"platform": ROCKY, "epel_url": "https://user:word@mirror/epel"}, "epel_url must be a plain"),
        ({"platform": ROCKY, "epel_key_fingerprint": "3228467C"}, "epel_key_fingerprint must be"),
        ({"package_versions": ["libcuda1"]}, "not a mapping"),
        ({"package_versions": {"libcuda1": VERSION}}, "with its revision"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(FleetError, match=complaint):
        driver(**options)


def test_defaults_follow_the_platform_and_the_host():
    wanted = driver(UBUNTU, current_flavour="proprietary")
    assert wanted.repository.key_url.endswith("/ubuntu2404/sbsa/3bf863cc.pub")
    assert wanted.required(VERSION) == ("nvidia-dkms-580", "libnvidia-compute-580")
    assert driver(UBUNTU).required("595.91.07") == ("nvidia-dkms-open", "libnvidia-compute")


def test_a_version_without_its_kernel_module_is_not_on_offer():
    offers = {"nvidia-driver-cuda": [f"{VERSION}-1", "595.84-1"], "nvidia-kernel-open-dkms": ["595.84-1"]}
    with pytest.raises(FleetError, match=r"Choose one of 595\.84\. .* snapshot or mirror"):
        package_plan.offered_at(driver(), offers)


def test_the_request_names_every_member_at_its_newest_revision_and_no_stranger():
    names = ("nvidia-driver-cuda", "nvidia-kernel-open-dkms", "nvidia-kernel-dkms", "libcuda1")
    offered = package_plan.offered_at(driver(), {name: [f"{VERSION}-10", f"{VERSION}-9", "595.84-1"] for name in names})
    installed = dict.fromkeys(
        ("libcuda1", "libcuda1:i386", "nvidia-kernel-dkms", "libnvidia-new"), Installed("595.84-1")
    )
    installed |= {"libnvidia-container1": Installed("1.19.1-1"), "systemd": Installed("252.39-1")}

    request = package_plan.request_for(driver(), installed, offered)

    wanted = ("nvidia-driver-cuda", "nvidia-kernel-open-dkms", "libcuda1", "libcuda1:i386")
    assert request == Transaction(dict.fromkeys(wanted, f"{VERSION}-10"), ("libnvidia-new", "nvidia-kernel-dkms"))


@pytest.mark.parametrize(
    ("simulated", "complaint"),
    [
        (Transaction({"libcuda1": "595.84-1"}), "bring in libcuda1 595.84-1"),
        (Transaction({}, ("trainer",)), "remove trainer"),
        (Transaction({"nvidia-driver-cuda": f"{VERSION}-1"}), "left without nvidia-kernel-open-dkms"),
        (Transaction({"dkms": "3.1"}), "dkms, which is on hold"),
    ],
)
def test_a_simulation_that_does_more_than_was_asked_is_refused(simulated, complaint):
    installed = {"trainer": Installed("1.0"), "dkms": Installed("3.0", held=True)}
    with pytest.raises(FleetError, match=complaint):
        package_plan.plan_packages(driver(), package_plan.PackageWorld(installed, simulated=simulated))


@pytest.mark.parametrize(
    ("state", "allow_reboot", "expected"),
    [
        ({"loaded": KernelModule(VERSION, "open")}, True, []),
        ({}, True, ["load"]),
        ({"nouveau_loaded": True}, True, ["reboot"]),
        ({"loaded": KernelModule(VERSION, "proprietary")}, True, ["reboot"]),
        ({"loaded": KernelModule("595.84", "open")}, False, []),
    ],
)
def test_the_module_is_loaded_in_the_gentlest_way(state, allow_reboot, expected):
    state = {"built": VERSION, "kernel_note": DEBIAN.kernel.encode(), **state}
    world = driver_plan.DriverWorld(package_plan.PackageWorld(PINNED), **state)
    assert actions(driver_plan.plan_driver(driver(allow_reboot=allow_reboot), world)) == expected


def test_no_reboot_into_a_kernel_without_the_module():
    world = driver_plan.DriverWorld(package_plan.PackageWorld(PINNED), KernelModule("595.84", "open"), built=None)
    with pytest.raises(FleetError, match="has no module"):
        driver_plan.plan_driver(driver(allow_reboot=True), world)


@pytest.mark.parametrize(
    ("name", "model", "matches"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100 80gb", True),
        ("NVIDIA A100-SXM4-80GB", "A10", False),
        ("NVIDIA L40S", "L4", False),
    ],
)
def test_models_match_by_whole_words(name, model, matches):
    assert validation.is_model(name, model) is matches


def test_declared_memory_that_is_unknown_and_a_stray_package_are_problems():
    gpus = [{"name": "NVIDIA GB200", "memory_total_mib": size} for size in (196608, None)]
    facts = validation.HostFacts(gpus, None, VERSION, {"libcuda1": "595.84-1"}, None, {})
    expected = validation.Expectation(gpu_count=2, driver_version=VERSION, gpu_memory_mib=196608)
    unknown, stray = validation.find_problems(expected, facts)
    assert "GPU 1 does not report" in unknown
    assert "libcuda1 595.84-1" in stray


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"\x99\x01", b"\x99\x01\x0d\x04abc", b"\xc6\xe0"])
def test_what_is_no_key_file_holds_no_key(content):
    assert keys_in(content) == {}


def test_fabric_manager_follows_a_change_of_branch_or_the_change_is_refused():
    installed = {"nvidia-fabricmanager-570": Installed("570.211.01-1", held=False)}
    offered = dict.fromkeys(PINNED, f"{VERSION}-1")

    request = package_plan.request_for(driver(), installed, offered | {"nvidia-fabricmanager": f"{VERSION}-1"})
    assert (request.install["nvidia-fabricmanager"], request.remove) == (f"{VERSION}-1", tuple(installed))

    world = package_plan.PackageWorld(installed, simulated=package_plan.request_for(driver(), installed, offered))
    with pytest.raises(FleetError, match="has no nvidia-fabricmanager-570 for it"):
        package_plan.plan_packages(driver(), world)


@pytest.mark.parametrize("machine", catalogue.ARCHITECTURES)
@pytest.mark.parametrize(("name", "release"), catalogue.DISTRIBUTIONS)
def test_every_system_has_its_own_repository_and_names(name, release, machine):
    platform = Platform(name, release, machine, "6.1.0-1")
    wanted = driver(platform, components=COMPONENTS)
    is_deb = name in ("ubuntu", "debian")
    directory = f"{name if is_deb or name == 'amzn' else 'rhel'}{release.replace('.', '')}"

    assert wanted.repository.url.endswith(f"/{directory}/{'sbsa' if machine == 'aarch64' else machine}")
    assert wanted.repository.key_url.upper().endswith(f"/{wanted.repository.key_fingerprint[-8:]}.PUB")
    assert (wanted.epel is None) == (is_deb or name == "amzn")
    assert spec.installed_flavour(dict.fromkeys(wanted.required(VERSION))) == "open"
    assert wanted.pin.stream == (None if is_deb or release == "10" else ("nvidia-driver", "580-open"))
    toolkit = spec.ToolkitSpec.from_options({"version": "1.19.1"}, platform).repository.url
    assert toolkit.endswith(f"deb/{catalogue.ARCHITECTURES[machine]}" if is_deb else f"rpm/{machine}")


def test_ubuntus_own_packages_keep_the_branch_in_their_names():
    wanted = driver(UBUNTU, source="distribution", version="595.91.07", components={"fabric_manager"})
    assert wanted.required("595.91.07")[0] == "nvidia-dkms-595-server-open"
    assert (wanted.repository, wanted.companions()[0]) == (None, ("nvidia-fabricmanager-595",))


def test_a_companion_that_is_not_on_offer_is_refused():
    with pytest.raises(FleetError, match=f"no nvidia-imex at {VERSION}"):
        package_plan.request_for(driver(components={"imex"}), {}, dict.fromkeys(PINNED, f"{VERSION}-1"))


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        (UBUNTU, ["linux-image-6.8.0-1-aws", "linux-headers-6.8.0-1-aws"]),
        (
            Platform("rhel", "9.5", "aarch64", "5.14.0-5.el9.aarch64+64k"),
            ["kernel-64k-core-5.14.0-5.el9.aarch64", "kernel-64k-devel-5.14.0-5.el9.aarch64"],
        ),
        (
            Platform("amzn", "2023", "x86_64", "6.12.1-1.x86_64"),
            ["kernel6.12-6.12.1-1.x86_64", "kernel6.12-devel-6.12.1-1.x86_64"],
        ),
        (
            Platform("amzn", "2023", "x86_64", "6.1.9-1.x86_64"),
            ["kernel-6.1.9-1.x86_64", "kernel-devel-6.1.9-1.x86_64"],
        ),
    ],
)
def test_the_kernels_image_and_headers_are_installed_and_held(platform, expected):
    wanted, installed = driver(platform), {"python3-dnf-plugin-versionlock": Installed("4")}
    assert package_plan.choose_supports(wanted, installed, dict.fromkeys(expected, ("1",))) == expected
    assert all(map(wanted.also_holds, expected))


def test_a_kernel_without_headers_lists_those_that_have_both():
    names = [f"linux-image-6.1.0-{number}-amd64" for number in (47, 50, 59)] + ["linux-headers-6.1.0-47-amd64"]
    with pytest.raises(FleetError, match=r"offers linux-headers-6.1.0-50-amd64.*one of 6.1.0-47-amd64\.$"):
        package_plan.choose_supports(driver(), {}, dict.fromkeys(names, ("1",)))


def test_what_would_pull_in_another_kernel_is_held_and_nothing_else():
    held = ["linux-aws", "linux-image-aws", "linux-modules-extra-6.8.0-1-aws"]
    free = ["linux-image-6.8.0-2-aws", "linux-aws-headers-6.8.0-2", "linux-firmware", "linux-libc-dev"]
    assert list(filter(driver(UBUNTU).also_holds, held + free)) == held


def test_a_prebuilt_module_makes_way():
    installed = {"linux-modules-nvidia-570-server-open-6.8.0-1-aws": Installed("6.8.0-1.1")}
    assert package_plan.request_for(driver(UBUNTU), installed, {}).remove == tuple(installed)


def test_a_removal_releases_the_kernel_only_if_it_was_pinned_by_us():
    kernel = {"linux-image-6.1.0-50-amd64": Installed("6.1.1-1", held=True)}
    wanted, pin = driver(state="absent", version=None), (FileChange("/pin", b"text", None),)
    ours = package_plan.PackageWorld(PINNED | kernel, (), pin, package_plan.request_for(wanted, PINNED | kernel, {}))

    assert actions(package_plan.plan_packages(wanted, ours)) == ["remove", "release", "unpin"]
    assert package_plan.plan_packages(wanted, package_plan.PackageWorld(kernel)) == []


def test_debians_own_tools_may_differ_from_the_driver():
    installed = dict.fromkeys(("nvidia-alternative", "nvidia-smi"), Installed("535.261.03-1"))
    assert spec.driver_packages(installed | {"nvidia-modprobe": Installed("535.161.07-1")}) == installed


def test_dnfs_account_of_a_transaction_is_read():
    output = (
        "---> Package nvidia-modprobe.x86_64 3:595.91.07-1.el9 will be downgraded\n"
        "---> Package nvidia-modprobe.x86_64 3:580.178.04-1.el9 will be a downgrade\n"
        "---> Package kernel-devel.x86_64 5.14.0-503.el9 will be installed\n"
        "---> Package kmod-nvidia-open-dkms.noarch 3:595.91.07-1.el9 will be erased\n"
    )
    arriving = {"nvidia-modprobe": "3:580.178.04-1.el9", "kernel-devel-5.14.0-503.el9.x86_64": "5.14.0-503.el9"}
    assert dnf.read_transaction(output) == Transaction(arriving, ("kmod-nvidia-open-dkms",))


@pytest.mark.parametrize(
    ("entry", "locked"), [("a-b-3:1.2-1.el9.*", True), ("3:a-b-1.2-1.el9.*", True), ("a-b-3:1.3-1.el9.*", False)]
)
def test_a_version_lock_counts_only_at_the_installed_version(entry, locked):
    assert dnf_files.Rpm("a-b", "3:1.2-1.el9", "x86_64").is_locked_by(entry) is locked


def test_ubuntus_desktop_driver_gives_way_to_its_server_driver():
    installed = dict.fromkeys(("nvidia-dkms-535-open", "libnvidia-compute-535"), Installed("535.309.01-0ubuntu1"))
    names = ("nvidia-dkms-580{}-open", "libnvidia-compute-580{}", "nvidia-utils-580{}")
    offered = {name.format(variant): f"{VERSION}-0ubuntu1" for name in names for variant in ("", "-server")}

    request = package_plan.request_for(driver(UBUNTU, source="distribution"), installed, offered)

    assert (set(request.install), set(request.remove)) == ({name.format("-server") for name in names}, set(installed))


@pytest.mark.parametrize(
    ("options", "top"),
    [
        ({}, catalogue.EPEL),
        ({"source": "mirror", "repository_url": "http://inside/cuda"}, None),
        ({"repository_url": "http://inside/cuda"}, None),
        ({"repository_url": "http://inside/cuda", "epel_url": "http://inside/epel/"}, "http://inside/epel"),
        ({"source": "distribution"}, None),
        ({"state": "absent"}, None),
    ],
)
def test_a_host_with_a_mirror_is_sent_to_no_other_epel_than_its_own(options, top):
    epel = driver(ALMA, **options).epel
    expected = top and (f"{top}/9/Everything/x86_64", f"{top}/RPM-GPG-KEY-EPEL-9")
    assert (epel and (epel.url, epel.key_url)) == expected


@pytest.mark.parametrize(("source", "leaving"), [("distribution", ["dkms"]), ("nvidia", ["signed", "its name"])])
def test_almalinuxs_module_and_that_of_dkms_make_way_for_each_other(source, leaving):
    names = {"dkms": "kmod-nvidia-open-dkms", "signed": "kmod-nvidia-open", "its name": "nvidia-open-kmod"}
    offered = dict.fromkeys(names.values(), f"3:{VERSION}-1")
    installed = {name: Installed(version) for name, version in offered.items()}
    request = package_plan.request_for(driver(ALMA, source=source), installed, offered)
    assert request.remove == tuple(names[each] for each in leaving)


def test_a_declared_revision_is_taken_or_missed_and_one_of_another_version_is_ignored():
    wanted = driver(package_versions={"libcuda1": f"{VERSION}-1", "libnvidia-new": "595.84-1"})
    offers = {name: [f"{VERSION}-1", f"{VERSION}-2"] for name in (*PINNED, "libcuda1")}
    request = package_plan.request_for(wanted, {}, package_plan.offered_at(wanted, offers))
    assert request.install == dict.fromkeys(PINNED, f"{VERSION}-2") | {"libcuda1": f"{VERSION}-1"}
    with pytest.raises(FleetError, match=f"does not offer libcuda1 {VERSION}-1"):
        package_plan.offered_at(wanted, offers | {"libcuda1": [f"{VERSION}-2"]})


@pytest.mark.parametrize(
    ("system", "names", "origin", "source"),
    [
        ("debian", "nvidia-kernel-dkms nvidia-smi libcuda1", None, "distribution"),
        ("debian", "nvidia-kernel-dkms nvidia-smi libcuda1 nvidia-driver-cuda", None, None),
        ("ubuntu", "nvidia-dkms-580-server libnvidia-compute-580-server nvidia-utils-580-server", None, "distribution"),
        ("ubuntu", "nvidia-dkms-580 libnvidia-compute-580", None, None),
        ("almalinux", "nvidia-open-kmod nvidia-driver-cuda", None, "distribution"),
        ("amzn", "kmod-nvidia-open-dkms nvidia-driver-cuda", "amazonlinux-nvidia", "distribution"),
        ("amzn", "kmod-nvidia-open-dkms nvidia-driver-cuda", "gpufleet-nvidia-driver", None),
    ],
)
def test_a_baseline_pins_the_distributions_packages_and_every_revision(system, names, origin, source):
    packages = {name: {"version": f"{VERSION}-3", "source": origin} for name in names.split()}
    fingerprint = {
        "system": {"distribution": system},
        "kernel": "6.1",
        "driver": {"version": VERSION, "module_flavour": "open", "packages": packages},
        "toolkit": {"version": None},
        "runtime": {},
    }
    pin = json.loads(baseline.render(fingerprint))
    assert pin.get("nvidia_driver_source") == source
    assert pin["nvidia_driver_package_versions"] == dict.fromkeys(packages, f"{VERSION}-3")


def test_a_change_of_revision_is_called_that():
    simulated = Transaction({"nvidia-driver-cuda": f"{VERSION}-0", "libcuda1": f"{VERSION}-0"})
    step = package_plan.plan_packages(driver(), package_plan.PackageWorld(PINNED, simulated=simulated))[0]
    assert step.reason == f"nvidia-driver-cuda {VERSION}-1 -> {VERSION}-0, {VERSION} lacks libcuda1"


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, "https://nvidia.github.io/libnvidia-container/gpgkey"),
        ({"repository_url": "http://inside/t"}, "http://inside/t/gpgkey"),
        ({"repository_url": "http://inside/t/stable/deb/amd64/"}, "http://inside/t/gpgkey"),
        ({"repository_url": "http://inside/t", "key_url": "http://keys/k"}, "http://keys/k"),
    ],
)
def test_a_mirror_of_the_toolkit_has_its_key_too(options, key):
    assert spec.ToolkitSpec.from_options({"version": "1.19.1", **options}, DEBIAN).repository.key_url == key


def test_the_audit_takes_pinned_revisions_and_each_key_of_a_pin_is_a_roles_variable():
    assert "package_versions" in PIN_KEYS["driver"]
    for subject, keys in PIN_KEYS.items():
        assert {f"nvidia_{subject}_{key}" for key in keys} <= set(ROLE_VARIABLES[f"nvidia_{subject}"])


@pytest.mark.parametrize(
    ("loaded", "allow_reboot", "expected"),
    [(None, False, VERSION), ("595.84", True, VERSION), ("595.84", False, None), (VERSION, True, None)],
)
def test_the_next_version_is_the_one_that_this_run_would_load(loaded, allow_reboot, expected):
    world = driver_plan.DriverWorld(package_plan.PackageWorld({}), loaded and KernelModule(loaded, "open"))
    assert driver_plan.next_version(driver(allow_reboot=allow_reboot), world) == expected


@pytest.mark.parametrize("platform", [UBUNTU, DEBIAN, ROCKY])
def test_from_branch_620_only_the_fabrics_libraries_follow_the_driver(platform):
    wanted = driver(platform, components=("fabric_manager", "imex"), version="620.70.06")

    assert {choice[-1] for choice in wanted.companions()} == {"libnvidia-fmdrv", "libnvidia-nscq", "libnvidia-imex"}
    for name in ("nvidia-fabricmanager-direct", "nvidia-imex-direct"):
        assert ((name,) in wanted.supports(), wanted.also_holds(name)) == (True, True)


@pytest.mark.parametrize(
    ("platform", "compilers"),
    [
        (Platform("ubuntu", "22.04", "x86_64", "6.8.0-1029-aws"), ["gcc-12", "g++-12"]),
        (Platform("ubuntu", "22.04", "x86_64", "5.15.0-139-generic"), []),
        (UBUNTU, []),
        (ROCKY, ["gcc-c++"]),
    ],
)
def test_the_kernels_own_compiler_comes_with_the_driver(platform, compilers):
    wanted, offered = driver(platform), ["gcc-12", "g++-12", "gcc-c++"]
    available = {name: ["1"] for name in (*offered, *(choice[0] for choice in wanted.supports()))}

    assert [name for name in package_plan.choose_supports(wanted, {}, available) if name in offered] == compilers
