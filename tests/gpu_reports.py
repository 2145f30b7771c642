"""Small made-up reports of nvidia-smi and dcgmi, in the shape of real ones."""

import json

NEEDS_RESET = "<gpu_recovery_action>Reset</gpu_recovery_action>"
UNLICENSED = (
    "<gpu_virtualization_mode><virtualization_mode>VGPU</virtualization_mode></gpu_virtualization_mode>"
    "<vgpu_software_licensed_product><license_status>Unlicensed</license_status></vgpu_software_licensed_product>"
)


def uuid_of(number):
    return f"GPU-{number:08d}-0000-0000-0000-000000000000"


def report(*elements, model="NVIDIA A40", memory="46068 MiB"):
    """A report with one GPU for each of `elements`, which go into it. With none, it has one plain GPU."""
    gpus = "".join(
        f'<gpu id="00000000:{number:02X}:00.0"><product_name>{model}</product_name><uuid>{uuid_of(number)}</uuid>'
        f"<fb_memory_usage><total>{memory}</total></fb_memory_usage>{more}<processes></processes></gpu>\n"
        for number, more in enumerate(elements or [""], 1)
    )
    return f"<nvidia_smi_log>\n<driver_version>580.178.04</driver_version>\n{gpus}</nvidia_smi_log>\n"


def diagnosis(version, status="Pass", warning=None, others="Pass"):
    """What `dcgmi diag -j` prints for two GPUs. The second has `status` in the test memory."""

    def result(number, status, warning=None):
        entity = {"gpu_id": str(number)} if version == 3 else {"entity_group": "GPU", "entity_id": number}
        return entity | {"status": status} | ({"warnings": [{"warning": "It is so."} | warning]} if warning else {})

    tests = [
        {"name": "memory", "results": [result(0, others), result(1, status, warning)]},
        {"name": "pcie", "results": [result(0, "Skip"), result(1, "Skip")]},
    ]
    root = "DCGM GPU Diagnostic" if version == 3 else "DCGM Diagnostic"
    return json.dumps({root: {"test_categories": [{"category": "Hardware", "tests": tests}]}}, indent=2)
