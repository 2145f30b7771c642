"""What the role validate_host makes of a host whose nvidia-smi and dmesg print made-up faults."""

import pytest
from gpu_reports import UNLICENSED, report
from lab.hosts import engines

FATAL_LINK = "[ 9100.100001] NVRM: Xid (PCI:0000:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 03 (0x025001c6)\n"


@pytest.fixture(scope="module")
def host(host_lab):
    host = host_lab.add("health", gpus=1)
    yield host
    host_lab.remove(host)


@pytest.fixture
def validate(ansible, host):
    def run(text, kernel_log="", on_the_bus=1, **variables):
        files = {
            "/etc/lab/report": text,
            "/etc/lab/kernel-log": kernel_log,
            "/etc/lab/gpus": f"{on_the_bus} 46068 NVIDIA A40\n",
            "/usr/local/bin/nvidia-smi": "#!/bin/sh\ncat /etc/lab/report\n",
            "/usr/local/bin/dmesg": "#!/bin/sh\ncat /etc/lab/kernel-log\n",
        }
        engines.write(host, files)
        host.run("lab-pci")
        play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.validate_host"]}
        done = ansible.playbook([play], {"all": {"hosts": {host.name: host.variables | variables}}})
        [seen] = (task["result"] for task in done.tasks if "fingerprint" in task["result"])
        assert bool(done.rc) == bool(seen["problems"])
        return seen

    return run


def test_a_gb10_passes_with_no_memory_to_report_and_a_code_can_be_reclassified(validate):
    seen = validate(report(model="NVIDIA GB10", memory="N/A"), FATAL_LINK, validate_host_xid_actions={149: "none"})

    assert (seen["problems"], seen["cautions"], seen["gpus"][0]["verdict"]) == ([], [], "passed")
    assert "ecc" in seen["unread_checks"]


def test_a_lost_gpu_a_fatal_link_and_a_missing_licence_each_fail(validate):
    seen = validate(report(UNLICENSED), FATAL_LINK, on_the_bus=2)

    assert [(each["check"], each["action"]) for each in seen["health"]] == [
        ("licence", "none"),
        ("count", "reboot"),
        ("xid_149", "reset"),
    ]
    assert len(seen["problems"]) == 3


def test_a_declared_workload_that_no_engine_can_run_fails(validate):
    assert (
        "No container was tested" in validate(report(), validate_host_workload_image="lab.test/check:1")["problems"][0]
    )
