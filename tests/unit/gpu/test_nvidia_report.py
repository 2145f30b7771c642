"""The nvidia_smi filter, against recorded reports and generated ones."""

from __future__ import annotations

import json
import os
import random
from pathlib import Path

import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.gpufleet.core.plugins.filter.nvidia_smi import nvidia_smi

MODELS = ["NVIDIA L40S", "Tesla T4", "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB"]
PROGRAMS = ["python", "/opt/my job/train", "a, b", "./gpu_burn"]
BORDER = "+" + "-" * 60 + "+"


@pytest.fixture(scope="module")
def recorded() -> list[tuple[str, dict]]:
    if not os.environ.get("GPUFLEET_TEST_DATA"):
        pytest.skip("GPUFLEET_TEST_DATA does not name the folder of recorded reports")
    folder = Path(os.environ["GPUFLEET_TEST_DATA"], "nvidia-smi")
    expected = json.loads((folder / "expected.json").read_text())
    assert expected
    return [((folder / name).read_text(), facts) for name, facts in expected.items()]


def in_pod_log(text: str) -> str:
    lines = ["== CUDA ==", "starting, please wait", *text.splitlines(), "done, exit 0", "| bye |"]
    return "\ufeff" + "".join(f"2026-12-01T10:00:00.123456789Z {line}\r\n" for line in lines)


def xml_of(gpus: list[dict]) -> str:
    def element(gpu: dict) -> str:
        running = "".join(
            f"<process_info><pid>{pid}</pid><type>C</type><process_name>{name}</process_name></process_info>\n"
            for pid, name in gpu["jobs"]
        )
        return (
            f"<gpu><product_name>{gpu['name']}</product_name>\n<processes>\n{running}</processes>\n"
            f"<fb_memory_usage><total>{gpu['memory']} MiB</total></fb_memory_usage></gpu>\n"
        )

    return f"<nvidia_smi_log>\n<kmd_version>580.10</kmd_version>\n{''.join(map(element, gpus))}</nvidia_smi_log>"


def table_of(gpus: list[dict]) -> str:
    lines = [BORDER, "| NVIDIA-SMI 580.10   Driver Version: 580.10   CUDA Version: 13.0 |", BORDER]
    for index, gpu in enumerate(gpus):
        lines.append(f"| {index:3}  {gpu['name']}   Off |   00000000:0{index}:00.0 Off |   0 |")
        lines += [f"| N/A   30C  P0   70W /  350W |   1MiB / {gpu['memory']:6}MiB |  0%  Default |", BORDER]
    lines += ["", BORDER, "| Processes: |"]
    for index, gpu in enumerate(gpus):
        lines += [f"| {index:4}   N/A  N/A  {pid}   C   {name}    5MiB |" for pid, name in gpu["jobs"]]
    return "\n".join([*lines, BORDER])


def random_gpus(seed: int) -> list[dict]:
    chance = random.Random(seed)
    return [
        {
            "name": chance.choice(MODELS),
            "memory": chance.randint(1, 300000),
            "jobs": [(chance.randint(1, 4000000), chance.choice(PROGRAMS)) for _ in range(chance.randint(0, 3))],
        }
        for _ in range(chance.randint(1, 8))
    ]


@pytest.mark.parametrize("wrap", [str, in_pod_log])
def test_agrees_with_every_recorded_report(recorded, wrap):
    for text, facts in recorded:
        report = nvidia_smi(wrap(text))
        gpus, processes = report["gpus"], report["processes"]
        seen = {
            **report,
            "gpu_count": gpus and len(gpus),
            "models": gpus and [gpu["name"] for gpu in gpus],
            "memory_total_mib": gpus and [gpu["memory_total_mib"] for gpu in gpus],
            "process_count": None if processes is None else len(processes),
            "process_types": [process["type"] for process in processes or ()],
        }
        stated = facts.keys() - {"schema", "attached_gpus", "mig_device_count"}
        assert {key: seen[key] for key in stated} == {key: facts[key] for key in stated}


@pytest.mark.parametrize("render", [xml_of, table_of])
def test_reads_back_generated_reports_and_never_half_of_one(render):
    for seed in range(100):
        gpus = random_gpus(seed)
        text = render(gpus)
        report = nvidia_smi(in_pod_log(text))
        assert report["driver_version"] == "580.10"
        assert gpus == [
            {
                "name": gpu["name"],
                "memory": gpu["memory_total_mib"],
                "jobs": [(process["pid"], process["name"]) for process in gpu["processes"]],
            }
            for gpu in report["gpus"]
        ]
        with pytest.raises(AnsibleFilterError):
            nvidia_smi(text[: random.Random(seed).randrange(text.rindex("\n"))])


def test_csv_without_units_and_with_missing_values():
    report = nvidia_smi("name, memory.total [MiB]\nTesla T4, 15360\nTesla T4, [N/A]\nfinished, all good\n")
    assert [gpu["memory_total_mib"] for gpu in report["gpus"]] == [15360, None]
    assert (report["driver_version"], report["cuda_version"], report["processes"]) == (None, None, None)


def test_a_comma_in_a_program_name():
    report = nvidia_smi("pid, process_name, used_gpu_memory [MiB]\n7, train, fast, 12 MiB\n")
    assert report["processes"] == [{"pid": 7, "type": None, "name": "train, fast", "used_memory_mib": 12}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is empty"),
        ("name, age\nAda, 36\n", "no nvidia-smi report"),
        ("Tesla T4, 15360 MiB\n", "its header"),
        ("name, memory.total [MiB]\n", "no nvidia-smi report"),
        ("<nvidia_smi_log></nvidia_smi_log>", "lists no GPU"),
        ("<nvidia_smi_log><gpu></nvidia_smi_log>", "damaged"),
        ("Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 550.144", "Reboot"),
        ("No devices were found", "sees no GPU"),
        ({"stdout": "x"}, "reads text"),
    ],
)
def test_anything_else_is_an_error(text, complaint):
    with pytest.raises(AnsibleFilterError, match=complaint):
        nvidia_smi(text)
