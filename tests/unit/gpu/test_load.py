"""The load test's own program against the stand-in libcuda, which runs its kernels on the CPU, and its verdict."""

import json
import subprocess
import sys
import sysconfig
from datetime import UTC, datetime
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.health import Rules
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.load import program, ptx, yardsticks
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.load.verdict import judge_load
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.results import parse_result, result_text
from gpu_reports import report, uuid_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's compilers are for Linux")
ROOT = Path(__file__).resolve().parents[3]
H100, L40S = "NVIDIA H100 80GB HBM3", "NVIDIA L40S"
ARCHITECTURES = (75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)


@pytest.fixture
def load(tmp_path):
    from lab import cuda

    def run(
        faults=None,
        gpus=3,
        model=H100,
        elements=None,
        listing="",
        hang_timeout=60,
        baseline=None,
        ignored=(),
        **changed,
    ):
        text = report(*elements or [""] * gpus, model=model)
        uuids = [uuid_of(number) for number in range(1, len(elements or range(gpus)) + 1)]
        environment = cuda.machine(tmp_path, model, uuids, text, faults or {}, listing) | changed
        command = program.LoadTest(3, hang_timeout).command(sys.executable)
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=True)
        return judge_load(program.document_in(done.stdout), Rules(ignored), baseline)

    return run


def link(width, replays=0, generation=5):
    widths = f"<max_link_width>16x</max_link_width><current_link_width>{width}x</current_link_width>"
    generations = f"<max_link_gen>5</max_link_gen><current_link_gen>{generation}</current_link_gen>"
    info = f"<pcie_gen>{generations}</pcie_gen><link_widths>{widths}</link_widths>"
    return f"<pci><pci_gpu_link_info>{info}</pci_gpu_link_info><replay_counter>{replays}</replay_counter></pci>"


def verdicts(result):
    return [gpu["verdict"] for gpu in result["gpus"]]


def test_the_ptx_is_what_the_kernels_compile_to():
    done = subprocess.run([sys.executable, ROOT / "tools/build_ptx.py"], capture_output=True, text=True, check=True)

    assert done.stdout == Path(ptx.__file__).read_text(), "run make ptx"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_ptx_assembles_with_every_sum_in_registers(architecture, tmp_path):
    (tmp_path / "kernels.ptx").write_text(ptx.PTX)
    ptxas = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc/bin/ptxas")

    done = subprocess.run([ptxas, "-v", f"-arch=sm_{architecture}", "kernels.ptx"], cwd=tmp_path, capture_output=True)

    assert (done.returncode, done.stderr.count(b" 0 bytes stack frame, 0 bytes spill stores")) == (0, 3), done.stderr


def test_the_command_passes_through_kubernetes_and_exec_unchanged():
    command = program.LoadTest(30, 150).command("python3")

    assert [word for word in command if "$(" in word or "$$" in word or len(word) > 100_000] == []
    assert json.loads(command[-1])["ptx"] == Path(ptx.__file__).read_text()


def test_sound_gpus_pass_with_the_speeds_that_they_have(load):
    result = load(CUDA_VISIBLE_DEVICES=uuid_of(1))

    assert (result["status"], result["health"], verdicts(result)) == ("passed", [], ["passed"] * 3)
    measured = {(g["tflops"], g["memory_gb_s"], g["from_host_gb_s"], g["multiprocessors"]) for g in result["gpus"]}
    assert measured == {(14.6, 3000, 52, 4)}
    assert [(pair["is_direct"], pair["gb_s"], pair["wrong_words"]) for pair in result["pairs"]] == [(True, 370, 0)] * 6


@pytest.mark.parametrize(
    ("fault", "check", "evidence"),
    [
        ("flipped-bit", "memory", "2 words read back wrong, the last at byte 0xccccc"),
        ("wrong-product", "products", "on multiprocessor 2 of 4"),
        ("wrong-everywhere", "products", "on multiprocessor 0, 1, 2, 3 of 4"),
        ("slow", "slow", "8.92 TFLOP/s, against 14.6"),
        ("slow-memory", "slow", "1200 GB/s, against 3000"),
        ("dead-link", "peer", "20 GB/s, where a sound link makes 185 or more"),
        ("lossy-link", "peer", "arrived wrong"),
        ("ecc", "cuda", "error 214"),
        ("illegal-address", "cuda", "error 700"),
    ],
)
def test_a_fault_of_one_gpu_fails_that_gpu_alone(load, fault, check, evidence):
    result = load({fault: 1})

    [finding] = result["health"]
    assert (result["status"], verdicts(result)) == ("failed", ["passed", "failed", "passed"])
    assert (finding["check"], finding["action"], finding["message"][:6]) == (check, "reset", "GPU 1 ")
    assert evidence in finding["evidence"][0]


def test_a_gpu_that_hangs_is_named_with_what_it_was_doing(load):
    result = load({"hang": 1}, gpus=2, hang_timeout=4)

    assert result["reason"].startswith("GPU 1 hung while it was multiplying")
    assert verdicts(result) == ["not tested", "failed"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"802": -1}, "nvidia-fabricmanager"),
        ({"hangs-at-start": -1}, "hung while starting"),
        ({"hidden": 2}, "GPU 2 is hidden"),
    ],
)
def test_a_machine_on_which_jobs_could_not_start_needs_a_reboot(load, faults, words):
    [finding] = load(faults, hang_timeout=2 if "hangs-at-start" in faults else 60)["health"]

    assert (finding["action"], words in finding["message"]) == ("reboot", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"faults": {"wrong-everywhere": -1}}, "the same wrong products"),
        ({"faults": {"wrong-everywhere": -1}, "gpus": 1}, "the same wrong products"),
        ({"faults": {"illegal-address": -1}}, "on every GPU"),
        ({"faults": {"illegal-address": -1}, "gpus": 1}, "on every GPU"),
        ({"faults": {"hang": -1}, "gpus": 2, "hang_timeout": 3}, "every GPU hung while it was multiplying"),
        ({"faults": {"old-driver": -1}}, "cuModuleLoadData gave error 222"),
        ({"model": "Tesla V100-SXM2-16GB"}, "older than Turing"),
        ({"elements": ["<mig_mode><current_mig>Enabled</current_mig></mig_mode>"]}, "MIG on and no slices"),
    ],
)
def test_a_test_that_could_not_run_neither_passes_nor_condemns(load, options, cause):
    result = load(**options)

    assert (result["status"], result["health"], cause in result["reason"]) == ("not tested", [], True), result
    assert set(verdicts(result)) <= {"not tested"}


def test_a_lone_gpu_is_held_to_its_attributes_and_to_the_baseline(load):
    assert "15% of what its clocks allow" in load({"crawls": 0}, gpus=1)["reason"]
    assert load({"slow": 0}, gpus=1)["status"] == "passed"
    baseline = yardsticks.speeds_by_model(load(gpus=1)["gpus"])
    assert "61% of the baseline" in load({"slow": 0}, gpus=1, baseline=baseline)["reason"]


@pytest.mark.parametrize(
    ("model", "widths", "status"),
    [(L40S, [8, 8], "passed"), (L40S, [16, 8], "failed"), (L40S, [4, 4], "failed"), (H100, [8, 8], "failed")],
)
def test_a_narrow_link_fails_unless_clouds_sell_the_model_so(load, model, widths, status):
    assert load({"narrow": 1}, model=model, elements=list(map(link, widths)))["status"] == status


@pytest.mark.parametrize(
    ("faults", "generation", "verdict"), [({"narrow": 1}, 1, "warned"), ({"narrow": 1}, 2, "failed"), ({}, 2, "passed")]
)
def test_an_old_pcie_generation_fails_only_if_the_copies_show_it(load, faults, generation, verdict):
    # 6 GB/s is more than generation 1 can carry, so that reading is of a link at rest.
    assert verdicts(load(faults, elements=[link(16), link(16, generation=generation)])) == ["passed", verdict]


def test_a_whole_board_whose_links_are_all_slow_fails(load):
    assert "40 GB/s, where a sound link makes 100" in load({"slow-link": -1}, gpus=8)["health"][0]["evidence"][0]


@pytest.mark.parametrize(("model", "action"), [(H100, "reset"), (L40S, "none")])
def test_a_copy_that_hangs_over_pcie_is_a_matter_of_settings(load, model, action):
    [finding] = load({"copy-hangs": -1}, gpus=2, model=model, hang_timeout=4)["health"]

    assert (finding["action"], "IOMMU" in finding["message"]) == (action, action == "none")


VGPU = "<gpu_virtualization_mode><virtualization_mode>VGPU</virtualization_mode></gpu_virtualization_mode>"


@pytest.mark.parametrize("options", [{"elements": [VGPU] * 2}, {"ignored": ["slow"], "gpus": 2}])
def test_a_vgpu_and_a_gpu_whose_speed_is_ignored_are_compared_with_nothing(load, options):
    result = load({"crawls": 1}, **options)
    stored = parse_result(result_text("passed", [], result["gpus"], datetime.now(UTC)))["gpus"]
    fast = [{"name": H100, "tflops": 480, "memory_gb_s": 3000}]

    assert (result["status"], yardsticks.fleet_outliers({"a": fast, "b": fast, "c": fast, "d": stored})) == (
        "passed",
        {},
    )


def test_cards_without_direct_copies_pass_and_hardware_slowdown_does_not(load):
    assert load({"dead-link": -1}, model=L40S)["status"] == "passed"
    hot = "<clocks_event_reason_hw_thermal_slowdown>Active</clocks_event_reason_hw_thermal_slowdown>"
    assert verdicts(load(elements=["", f"<clocks_event_reasons>{hot}</clocks_event_reasons>"])) == ["passed", "failed"]
    fleeting = hot.replace("thermal_", "")
    assert verdicts(load(elements=[f"<clocks_event_reasons>{fleeting}</clocks_event_reasons>"])) == ["warned"]


def test_each_mig_slice_is_tested_in_a_process_of_its_own_beside_the_whole_gpus(load):
    listing = "".join(f"  MIG 1g.10gb Device {n}: (UUID: MIG-0000000{n}-0000-0000-0000-000000000001)\n" for n in (1, 2))
    split = {"elements": ["", "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"], "listing": listing}

    sound, broken = load(**split), load({"flipped-bit": 1}, **split)

    assert [(gpu["index"], gpu["is_slice"]) for gpu in sound["gpus"]] == [(0, False), (1, True), (1, True)]
    assert (sound["status"], verdicts(broken)) == ("passed", ["passed", "failed", "failed"])


def test_it_takes_three_machines_of_a_model_to_tell_which_is_slow():
    def machine(tflops, name=H100):
        return [{"name": name, "tflops": tflops, "memory_gb_s": 3000}] * 2

    fleet = {"a": machine(480), "slow": machine(300), "other": machine(150, L40S)}

    assert yardsticks.fleet_outliers(fleet) == {}
    assert list(yardsticks.fleet_outliers(fleet | {"b": machine(450)})) == ["slow"]
