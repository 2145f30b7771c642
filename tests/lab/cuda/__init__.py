"""The stand-in for libcuda, and a directory in which the load test's program finds it beside an nvidia-smi.

The library reads /etc/lab, or the directory that LAB_GPUS names. There `gpus` has a count, a size and a model, and
`uuids` may have one for each GPU. Each line of `faults`, `faults-until-reboot` and `faults-until-reset` has one of
FAULTS and a GPU's index, where -1 stands for all.
"""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab.commands import cached, run, write_tree
from lab.system import REPOSITORY

FAULTS = (
    *("flipped-bit", "wrong-product", "wrong-everywhere", "slow", "crawls", "slow-memory", "narrow"),
    *("dead-link", "lossy-link", "802", "ecc", "illegal-address", "hang", "hangs-at-start", "hidden", "old-driver"),
    *("copy-hangs", "slow-link"),
)
KERNELS = REPOSITORY / "plugins/module_utils/_gpu/load/kernels.cu"
HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cuda_runtime/include")
NVIDIA_SMI = '#!/bin/sh\n[ "$1" = -L ] && exec cat "$LAB_GPUS/listing"\nexec cat "$LAB_GPUS/report"\n'


def library() -> Path:
    source = Path(__file__).with_name("libcuda.cpp")

    def compile_into(directory: Path) -> None:
        # With no C++ library, it needs only symbols that every host has.
        flags = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fno-exceptions", "-Wl,--as-needed", "-w")
        run("g++", *flags, f"-I{HEADERS}", f"-I{KERNELS.parent}", "-o", directory / "libcuda.so.1", source)

    recipe = "".join(path.read_text() for path in (source, source.with_name("threads.h"), KERNELS))
    return cached("cuda-library", recipe, compile_into) / "libcuda.so.1"


def fault_lines(faults: Mapping[str, int]) -> str:
    assert set(faults) <= set(FAULTS), faults
    return "".join(f"{fault} {index}\n" for fault, index in faults.items())


def machine(
    directory: Path, model: str, uuids: Sequence[str], report: str, faults: Mapping[str, int], listing: str = ""
) -> dict[str, str]:
    """Fill a directory, and return the environment in which a program has these GPUs."""
    files = {"gpus": f"{len(uuids)} 0 {model}\n", "uuids": "\n".join(uuids), "faults": fault_lines(faults)}
    write_tree(directory, files | {"report": report, "listing": listing, "nvidia-smi": NVIDIA_SMI})
    return {"LAB_GPUS": str(directory), "PATH": f"{directory}:{os.defpath}", "LD_LIBRARY_PATH": str(library().parent)}
