"""The driver's rules for prebuilt modules, and for moving the pin from one kernel to another."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver import driver_plan
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.compatibility import Obstacles
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.package_plan import (
    Hold,
    PackageWorld,
    Release,
    choose_supports,
)
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.spec import DriverSpec
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.model import (
    FileChange,
    Installed,
    Transaction,
)
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.host import Platform

VERSION = "580.178.04"
FULL = f"{VERSION}-1"
OLD, NEW = "5.14.0-503.14.1.el9_5.x86_64", "5.14.0-611.5.1.el9_7.x86_64"
ALMA = Platform("almalinux", "9.5", "x86_64", OLD)
DEBIAN = Platform("debian", "12", "x86_64", "6.1.0-50-amd64")
UBUNTU = Platform("ubuntu", "24.04", "x86_64", "6.8.0-1-aws")
SIGNED, DKMS = ("kmod-nvidia-open", "nvidia-open-kmod"), ("kmod-nvidia-open-dkms",)


def driver(platform, **options):
    return DriverSpec.from_options({"version": VERSION, **options}, platform, None)


def held(*names, version="1-1"):
    return dict.fromkeys(names, Installed(version, held=True))


def changes(spec, installed, simulated=None, **state):
    world = driver_plan.DriverWorld(
        PackageWorld(installed, simulated=simulated), built=VERSION, has_gpus=False, **state
    )
    return [step.change for step in driver_plan.plan_driver(spec, world)]


def note(before, after):
    return FileChange(driver_plan.KERNEL_NOTE, before, after)


@pytest.mark.parametrize(("platform", "signed"), [(ALMA, SIGNED), (UBUNTU, ("linux-modules-nvidia-580-open-aws",))])
def test_secure_boot_is_checked_when_a_signed_module_gives_way_at_the_same_version(platform, signed):
    spec = driver(platform)
    simulated = Transaction(dict.fromkeys(spec.required(VERSION), FULL), signed)
    assert simulated in changes(spec, held(*signed, version=FULL), simulated)
    with pytest.raises(FleetError, match="Secure Boot is on"):
        changes(spec, held(*signed, version=FULL), simulated, obstacles=Obstacles(rejects_built_modules=True))


@pytest.mark.parametrize(
    ("built_for", "also_installed", "advised"),
    [
        ((OLD,), NEW, None),
        (("5.14.0-503.el9.x86_64",), NEW, None),
        ((NEW,), NEW, NEW),
        (("5.14.0-503.40.1.el9_5.x86_64",), NEW, "5.14.0-503.40.1"),
        (("5.14.0-427.13.1.el9_4.x86_64",), OLD, "5.14.0-427.13.1"),
        ((), NEW, NEW),
        ((), "5.14.0-427.13.1.el9_4.x86_64", None),
    ],
)
def test_a_prebuilt_module_must_fit_the_pinned_kernel_before_anything_changes(built_for, also_installed, advised):
    installed = held(*DKMS, "nvidia-driver-cuda", version=FULL) | held(f"kernel-core-{also_installed}")
    arguments = driver(ALMA, source="distribution"), installed, Transaction(dict.fromkeys(SIGNED, FULL), DKMS)
    if advised:
        with pytest.raises(FleetError, match=f"Set kernel to {advised}.*package_versions"):
            changes(*arguments, module_kernels=built_for)
    else:
        assert arguments[2] in changes(*arguments, module_kernels=built_for)


@pytest.mark.parametrize(("built", "expected"), [(None, dict.fromkeys(SIGNED, FULL)), (VERSION, {})])
def test_an_installed_module_is_looked_up_only_for_a_kernel_that_lacks_it(built, expected):
    packages = PackageWorld(held(*SIGNED, version=FULL), simulated=Transaction({f"kernel-devel-{NEW}": None}))
    spec = driver(ALMA, source="distribution", kernel=NEW)
    assert driver_plan.unproven_modules(spec, driver_plan.DriverWorld(packages, built=built)) == expected


def test_a_kernel_is_noted_before_it_is_held():
    image = "linux-image-6.1.0-59-amd64"
    plan = changes(driver(DEBIAN, kernel="6.1.0-59-amd64"), {image: Installed("1")}, kernel_note=b"6.1.0-50-amd64\n")
    assert plan[:2] == [note(b"6.1.0-50-amd64\n", b"6.1.0-50-amd64\n6.1.0-59-amd64\n"), Hold((image,))]


@pytest.mark.parametrize(
    ("options", "released", "left"),
    [
        ({}, ("6.1.0-59-amd64",), b"6.1.0-50-amd64\n"),
        ({"state": "absent"}, ("6.1.0-50-amd64", "6.1.0-59-amd64", "amd64"), None),
    ],
)
def test_only_noted_kernels_are_released_and_the_note_changes_last(options, released, left):
    installed = held("linux-image-amd64", *(f"linux-image-6.1.0-{number}-amd64" for number in (47, 50, 59)))
    both = b"6.1.0-50-amd64\n6.1.0-59-amd64\n"
    plan = changes(driver(DEBIAN, **options), installed, kernel_note=both)
    assert plan == [Release(tuple(f"linux-image-{each}" for each in released)), note(both, left)]


def test_dnf_releases_only_the_locks_that_the_new_kernel_does_not_take_over():
    installed = held(*DKMS, "nvidia-driver-cuda", version=FULL) | held(
        f"kernel-core-{OLD}", f"kernel-modules-extra-{OLD}"
    )
    simulated = Transaction({f"kernel-core-{NEW}": None})
    plan = changes(driver(ALMA, kernel=NEW), installed, simulated, kernel_note=f"{OLD}\n".encode())
    assert [each for each in plan if isinstance(each, Release)] == [Release((f"kernel-modules-extra-{OLD}",))]


def test_a_new_kernel_gets_the_modules_that_the_old_one_has():
    parts = ("core", "devel", "modules-extra")
    installed = held("python3-dnf-plugin-versionlock", *(f"kernel-{part}-{OLD}" for part in parts))
    available = {f"kernel-{part}-{NEW}": ["1"] for part in (*parts, "modules-internal")}
    assert choose_supports(driver(ALMA, kernel=NEW), installed, available) == [f"kernel-{part}-{NEW}" for part in parts]
