"""The judge of health, on real reports and on logs in the shape of public ones."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu import health, xids
from gpu_reports import report

L40S, H100, T4 = "l40s-595-v13.xml", "h100x8-580-v13.xml", "t4-515-v11-busy.xml"
SXM = "NVIDIA H100 80GB HBM3"
SOUND = "<gpu_recovery_action>None</gpu_recovery_action>"
XID = "[ 9100.100001] NVRM: Xid (PCI:0000:01:00): "
RECOVERED = f"{XID}154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


@pytest.fixture
def sample(test_data):
    return lambda name: (test_data / "nvidia-smi" / name).read_text()


def judged(text, log=None, ignore=(), actions=None, **readings):
    rules = health.Rules.from_options({"ignore_health": ignore, "xid_actions": actions})
    return health.judge(health.Readings(text, None if log is None else xids.read_events(log), **readings), rules)


def found(verdict):
    return [(each["check"], each["severity"], each["action"]) for each in verdict.findings]


def test_no_real_gpu_fails_and_a_narrow_link_warns(test_data):
    real = {path.name: path.read_text() for path in (test_data / "nvidia-smi").glob("*.xml") if "mock" not in path.name}
    assert len(real) >= 11
    assert [name for name, xml in real.items() if judged(xml, "").messages("fail")] == []
    assert found(judged(real[L40S])) == found(judged(real[T4])) == [("pcie", "warn", "none")]
    assert found(judged(real[H100])) == found(judged(real[L40S], ignore=["pcie"])) == []


def test_ecc_errors_and_a_lost_gpu_fail(sample):
    failed = judged(sample("mock-gb200x2-580-ecc.xml")).findings
    assert {each["check"] for each in failed if each["severity"] == "fail"} == {"ecc", "row_remapping"}
    lost = judged(sample("mock-gb200x2-580-gpu-lost.xml"))
    assert [each["message"][:13] for each in lost.findings if each["check"] == "lost"] == ["GPU 1 is lost"]


@pytest.mark.parametrize(
    ("name", "healthy", "sick", "finding"),
    [
        (H100, "<state>Completed", "<state>In Progress", ("fabric", "fail", "reboot")),
        (H100, "<status>Success", "<status>Timeout", ("fabric", "fail", "reboot")),
        (H100, "<remapped_row_pending>No", "<remapped_row_pending>Yes", ("row_remapping", "fail", "reset")),
        (H100, "<remapped_row_failure>No", "<remapped_row_failure>Yes", ("row_remapping", "fail", "replace")),
        (H100, "<sram_threshold_exceeded>No", "<sram_threshold_exceeded>Yes", ("ecc", "fail", "replace")),
        (H100, "<gpu_recovery_action>None", "<gpu_recovery_action>Reset", ("recovery", "fail", "reset")),
        (H100, "<gpu_recovery_action>None", "<gpu_recovery_action>Reboot", ("recovery", "fail", "reboot")),
        (H100, "hw_slowdown>Not Active", "hw_slowdown>Active", ("throttling", "warn", "none")),
        ("gb200x4-580-v13.xml", "<unrepairable_memory>No", "<unrepairable_memory>Yes", ("ecc", "fail", "replace")),
        (T4, "<pending_retirement>No", "<pending_retirement>Yes", ("retired_pages", "fail", "reboot")),
    ],
)
def test_each_sign_is_found_on_its_own_gpu_with_its_evidence(sample, name, healthy, sick, finding):
    verdict = judged(sample(name).replace(healthy, sick, 1), ignore=["pcie"])

    assert found(verdict) == [finding]
    assert verdict.findings[0]["evidence"][0].startswith("GPU 0: ")
    first, *others = [(gpu["verdict"], gpu["action"]) for gpu in verdict.gpus]
    assert (first, set(others) - {("passed", "none")}) == (
        ({"fail": "failed", "warn": "warned"}[finding[1]], finding[2]),
        set(),
    )


@pytest.mark.parametrize(
    ("log", "findings"),
    [
        (f"{XID}13, Graphics Exception\n{XID}31, pid=1\n{XID}43, pid=1\n" + f"{XID}45, pid=1\n" * 10_000, []),
        (
            f"{XID}63, Row Remapper\n{XID}109, CTX SWITCH TIMEOUT",
            [("xid_63", "warn", "none"), ("xid_109", "warn", "none")],
        ),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7, Contained: SM. RST: No", [("xid_94", "warn", "none")]),
        ("NVRM: Xid (0000:01:00): 119, Timeout", [("xid_119", "fail", "reset")]),
        (f"{XID}149, NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x025001c6)", [("xid_149", "fail", "reset")]),
        (f"{XID}149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 03 (0x025001c6)", [("xid_149", "warn", "none")]),
        (
            f"{XID}149, RLW Fatal XC0\n{XID}149, RLW Nonfatal XC0",
            [("xid_149", "fail", "reset"), ("xid_149", "warn", "none")],
        ),
        (f"{XID}74, NVLink: fatal error detected on link 2(0x800001, 0x0)", [("xid_74", "warn", "none")]),
        (f"{XID}74, NVLink: fatal error detected on link 2(0x10000, 0x0)", [("xid_74", "fail", "reset")]),
        (
            f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
            [("xid_154", "fail", "reboot")],
        ),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", [("xid_79", "fail", "reboot")]),
        (
            "NVRM: The NVIDIA GPU 0000:18:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\n"
            "NVRM: fallen off the bus and is not responding to commands.",
            [("xid_79", "fail", "reboot")],
        ),
        ("NVRM: The NVIDIA GPU 0000:18:00.0 (PCI ID: 10de:128b)\nNVRM: installed is not supported", []),
        ("nvidia-nvswitch1: SXid (PCI:0000:05:00.0): 22003, Fatal, Link 3", [("sxid_22003", "fail", "reboot")]),
        ("nvidia-nvswitch1: SXid (PCI:0000:05:00.0): 22013, Non-fatal, Link 3", [("sxid_22013", "warn", "none")]),
        (f"{XID}119, Timeout\n{RECOVERED}", []),
        (f"{XID}119, Timeout\n{RECOVERED.replace(':01:00', ':02:00')}", [("xid_119", "fail", "reset")]),
        (f"{XID}119, Timeout\n{RECOVERED}\n{XID}119, Timeout", [("xid_119", "fail", "reset")]),
        (f"{XID}48, DBE\n[ 9200.1] NVRM: loading NVIDIA UNIX Open Kernel Module", []),
    ],
    ids=lambda value: value[-50:].replace("\n", " ") if isinstance(value, str) else "",
)
def test_the_kernels_log_is_judged_by_class_and_by_what_followed(log, findings):
    assert found(judged(report(), log)) == findings


@pytest.mark.parametrize(
    ("state", "hours", "severity"),
    [(SOUND, 3, "warn"), (SOUND, 1, "fail"), ("", 3, "fail")],
    ids=["old", "recent", "unknown"],
)
def test_an_old_error_stops_failing_once_the_driver_calls_its_gpu_sound(state, hours, severity):
    verdict = judged(report(state), f"{XID}119, Timeout", uptime=9100 + hours * 3600)

    assert [(each["severity"], each["message"][:5]) for each in verdict.findings] == [(severity, "GPU 0")]


def test_users_reclassify_or_ignore_a_code():
    log = f"{XID}109, CTX\n{XID}119, Timeout\n{XID}79, fallen"

    assert found(judged(report(), log, ["xid_79"], {"109": "Reset", 119: "none"})) == [("xid_109", "fail", "reset")]
    assert found(judged(report(), log, ["xid"])) == []
    with pytest.raises(FleetError, match="Did you mean 'pcie'"):
        judged("", ignore=["pci"])
    with pytest.raises(FleetError, match=r"xid_actions\.109 is 'fail'\. It must be one of none, reset"):
        judged("", actions={109: "fail"})


def links(*active):
    def of(count):
        lines = (f"\t Link {link}: {'26.562 GB/s' if link < count else '<inactive>'}\n" for link in range(18))
        return "".join(lines) if count else "NVML: Unable to retrieve NVLink information as all links are inActive\n"

    return "".join(f"GPU {index}: model (UUID: GPU-{index})\n{of(count)}" for index, count in enumerate(active))


@pytest.mark.parametrize(
    ("model", "active", "findings"),
    [
        (SXM, [18] * 8, []),
        (SXM, [18, 17], [("nvlink", "fail", "reset")]),
        (SXM, [0] * 8, [("nvlink", "fail", "reset")]),
        (SXM, [0, 0], [("nvlink", "warn", "none")]),
        ("NVIDIA H100 PCIe", [12, 12, 0], []),
        ("NVIDIA H200 NVL", [0] * 8, []),
    ],
)
def test_links_are_held_against_the_model_and_the_siblings(model, active, findings):
    assert found(judged(report(*[""] * len(active), model=model), nvlink=links(*active))) == findings


def test_a_gpu_that_is_missing_from_the_report_fails():
    unreachable = "Unable to determine the device handle for GPU1: 0000:02:00.0: Unknown Error\n"

    assert found(judged(unreachable + report(), counts={"the PCI bus": 2})) == [("lost", "fail", "reboot")]
    assert (
        judged(report(), counts={"the PCI bus": 2})
        .messages("fail")[0]
        .startswith("The driver shows 1 GPU, and the PCI bus has 2.")
    )


def test_what_could_not_be_read_is_named_and_is_not_zero(sample):
    bare = judged(report())

    assert set(bare.unread) == set(health.CHECKS) - {"lost", "ecc_history", "licence"}
    assert bare.gpus[0]["readings"]["uncorrectable_errors"] is None
    assert judged(sample(H100), "", nvlink=links(*[18] * 8), counts={"the PCI bus": 8}).unread == ["retired_pages"]
