"""The names that people, drivers and providers give a GPU."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.models import WantedGpus, identify, links_of


@pytest.mark.parametrize(
    "text", ["8 x H100", "8xh100", "H100:8", " h100 : 8", "8 H100", "H100 x8", "8 \u00d7 NVIDIA H100"]
)
def test_a_request_is_read_as_people_write_it(text):
    assert str(WantedGpus.parse(text)) == "8 x H100"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("8 x H10O", "H100"),
        ("0 x H100", "like 8 x H100"),
        ("2 x H100:4", "like 8"),
        ("H100 40GB", "comes as"),
        ("H100 fast", "comes as"),
    ],
)
def test_a_slip_is_refused(text, said):
    with pytest.raises(FleetError, match=said):
        WantedGpus.parse(text)


@pytest.mark.parametrize(
    ("name", "gpu", "links"),
    [
        ("NVIDIA H100 80GB HBM3", "H100 80GB SXM", 18),
        ("NVIDIA H100 PCIe", "H100 80GB PCIe", None),
        ("NVIDIA H100 NVL", "H100 94GB NVL", None),
        ("NVIDIA H200", "H200 141GB", 18),
        ("NVIDIA H200 NVL", "H200 141GB NVL", None),
        ("NVIDIA GH200 480GB", "GH200", None),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB SXM", 12),
        ("NVIDIA GB200", "GB200 186GB SXM", 18),
        ("NVIDIA A10G", "A10G 24GB PCIe", None),
        ("8x H100 SXM5 80GB", "H100 80GB SXM", 18),
        ("h100-80gb-sxm-ib.8x", "H100 80GB SXM", 18),
        ("L40S 45GB PCIe", "L40S 48GB PCIe", None),
        ("h100", "H100", None),
        ("mi300x-192gb-ib.8x", "None", None),
    ],
)
def test_a_name_gives_the_model_and_only_what_it_settles(name, gpu, links):
    assert (str(identify(name)), links_of(name)) == (gpu, links)
