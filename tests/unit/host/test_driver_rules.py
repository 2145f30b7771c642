"""The driver's rules for hardware, kernels, boot loaders and services."""

from __future__ import annotations

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver import compatibility, driver_plan, service_plan
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.package_plan import PackageWorld
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.spec import DriverSpec
from ansible_collections.gpufleet.core.plugins.module_utils._host.system import grub
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.boot import BootLoader
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.gpus import KernelModule
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.hardware import Filesystem, Hardware
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.host import Platform
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.services import Service

VERSION = "580.178.04"
OLD, NEW = "6.1.0-50-amd64", "6.1.0-59-amd64"
K80, V100, T4, A100, H100, GH200, B200, GB200 = 0x102D, 0x1DB5, 0x1EB8, 0x20B0, 0x2330, 0x2342, 0x2901, 0x2941
FABRIC, PERSISTENCED = service_plan.UNITS["fabric_manager"], service_plan.PERSISTENCED
JOB = ("train (pid 7)",)
CONVERGED = driver_plan.DriverWorld(PackageWorld({}), KernelModule(VERSION, "open"), VERSION, kernel_note=OLD.encode())


def plan(options=(), **state):
    declared = {"version": VERSION, "kernel": OLD, "module_flavour": "open", **dict(options)}
    spec = DriverSpec.from_options(declared, Platform("debian", "12", "x86_64", NEW), None)
    return [step.action for step in steps_in(driver_plan.plan_driver(spec, replace(CONVERGED, **state)))]


@pytest.mark.parametrize(
    ("hardware", "override", "expected"),
    [
        (Hardware((T4,)), None, set()),
        (Hardware((T4,)), True, {"fabric_manager"}),
        (Hardware((H100,), has_nvswitch=True), None, {"fabric_manager"}),
        (Hardware((H100,), has_nvswitch=True), False, set()),
        (Hardware((B200,), has_managed_switch=True), None, {"fabric_manager", "nvlsm"}),
        (Hardware((GB200,), has_managed_switch=True), None, {"imex"}),
    ],
)
def test_the_hardware_chooses_the_components(hardware, override, expected):
    assert compatibility.components_for(hardware, override, persistence_daemon=False) == expected


@pytest.mark.parametrize(
    ("gpu", "version", "flavour", "complaint"),
    [
        (K80, VERSION, "proprietary", "branch 470 or before"),
        (V100, "595.91.07", "proprietary", "branch 580 or before"),
        (V100, VERSION, "open", "'proprietary'"),
        (GH200, VERSION, "proprietary", "'open'"),
        (B200, VERSION, "proprietary", "'open'"),
        (B200, "550.163.01", "open", "from branch 570 on"),
        (H100, "470.256.02", "proprietary", "from branch 520 on"),
    ],
)
def test_a_driver_that_cannot_drive_a_gpu_is_refused(gpu, version, flavour, complaint):
    with pytest.raises(FleetError, match=complaint):
        compatibility.check_gpus(Hardware((A100, gpu)), version, flavour)


def test_the_gpus_choose_the_flavour_only_where_they_must():
    flavours = [compatibility.needed_flavour(Hardware(gpus)) for gpus in ((T4, H100), (T4, V100), (B200,))]
    assert flavours == [None, "proprietary", "open"]


@pytest.mark.parametrize(
    ("cuda", "version", "gpu", "complaint"),
    [
        ("13.0", "570.211.01", H100, "580.65.06 or later.*an older CUDA"),
        ("12.9.1", "570.211.01", H100, 'set cuda_version to "12"'),
        (13, VERSION, V100, "Use CUDA 12"),
        (12.8, VERSION, H100, "in quotes"),
        ("12.7", VERSION, H100, "choose one of"),
    ],
)
def test_cuda_is_checked_against_the_driver_and_the_gpus(cuda, version, gpu, complaint):
    compatibility.check_cuda("12.8", Hardware((gpu,)), version)
    with pytest.raises(FleetError, match=complaint):
        compatibility.check_cuda(cuda, Hardware((gpu,)), version)


def test_directories_on_one_filesystem_share_its_space():
    apart = compatibility.Obstacles(filesystems=(Filesystem(("/usr",), 2000), Filesystem(("/var",), 2000)))
    compatibility.check_space(apart, driver=True, kernel=False)
    together = compatibility.Obstacles(filesystems=(Filesystem(("/usr", "/var", "/boot"), 2000),))
    with pytest.raises(FleetError, match="/usr and /var has 2000 MiB free, and this change needs about 2560"):
        compatibility.check_space(together, driver=True, kernel=False)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, []),
        ({"loader": BootLoader("GRUB", (OLD, NEW), OLD)}, []),
        ({"loader": BootLoader("grubby", (OLD, NEW), NEW)}, ["select"]),
        ({"loader": BootLoader("GRUB", (OLD,), OLD, is_fixed=False)}, ["select"]),
        ({"loader": BootLoader("GRUB", (NEW,), NEW)}, []),
        ({"loader": BootLoader("GRUB", (NEW,), NEW), "other_kernel": NEW}, ["select", "reboot"]),
        ({"loader": BootLoader("GRUB", (OLD, NEW), NEW), "built": None, "can_build": True}, ["build", "select"]),
        ({"loaded": None, "has_gpus": False, "services": {FABRIC: Service()}}, ["enable"]),
        ({"loaded": None, "lacks_umad": True, "services": {FABRIC: Service()}}, ["enable", "load", "load", "start"]),
        ({"loaded": KernelModule("570.26", "open"), "services": {FABRIC: Service()}}, ["enable", "reboot"]),
        ({"obstacles": compatibility.Obstacles(rejects_built_modules=True)}, []),
    ],
)
def test_the_steps_after_the_packages(state, expected):
    assert plan({"allow_reboot": True}, **state) == expected


def test_no_reboot_when_nothing_can_choose_the_kernel():
    assert plan(other_kernel=NEW) == []
    with pytest.raises(FleetError, match="might not start"):
        plan({"allow_reboot": True}, other_kernel=NEW)


def test_removal_frees_the_boot_entry_and_unloads_by_a_reboot():
    state = {"loader": BootLoader("GRUB", (OLD,), OLD), "services": {FABRIC: Service(active=True)}}
    assert plan({"state": "absent", "allow_reboot": True}, **state) == ["disable", "note", "release", "reboot"]


@pytest.mark.parametrize(
    ("unit", "service", "expected"),
    [
        (FABRIC, Service(active=True), []),
        (FABRIC, Service(), [("start", JOB)]),
        (PERSISTENCED, Service(), [("start", ())]),
        (PERSISTENCED, Service(active=True, command="/bin/p --no-persistence-mode"), [("restart", JOB)]),
        (PERSISTENCED, Service(command="/bin/p", stops_when_unneeded=True), [("start", JOB)]),
    ],
)
def test_what_a_busy_host_holds_back(unit, service, expected):
    assert [(step.action, step.busy) for step in service_plan.starting({unit: service}, JOB)] == expected


def test_a_masked_service_is_not_overruled():
    with pytest.raises(FleetError, match="systemctl unmask"):
        service_plan.enabling({FABRIC: Service(masked=True)})


def menu(default):
    def entry(title, identifier, kernel):
        body = f"\tlinux\t/boot/vmlinuz-{kernel} ro"
        return f"menuentry '{title}' --class os $menuentry_id_option '{identifier}' {{\n{body}\n}}\n"

    modes = ("advanced", "recovery")
    entries = "".join(entry(f"{each} {mode}", f"linux-{each}-{mode}", each) for each in (NEW, OLD) for mode in modes)
    header = f'   set default="${{next_entry}}"\nelse\n   set default="{default}"\nfunction load_video {{\n}}\n'
    return f"{header}{entry('Debian', 'simple', NEW)}submenu 'More' $menuentry_id_option 'more' {{\n{entries}}}\n"


@pytest.mark.parametrize(
    ("default", "environment", "expected"),
    [
        ("0", {}, NEW),
        ("1>2", {}, OLD),
        (f"More>{OLD} advanced", {}, OLD),
        ("gone", {}, NEW),
        ("${saved_entry}", {}, NEW),
        ("${saved_entry}", {"saved_entry": f"more>linux-{OLD}-advanced"}, OLD),
        (f"more>linux-{OLD}-advanced", {"next_entry": "0"}, NEW),
    ],
)
def test_the_kernel_that_grub_starts(default, environment, expected):
    assert grub.next_kernel(menu(default), environment) == expected


def test_grub_entries_are_named_by_release():
    assert grub.entry_paths(menu("0")) == {each: f"more>linux-{each}-advanced" for each in (OLD, NEW)}
