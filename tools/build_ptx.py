"""Compiles the load test's kernels and prints the module that carries their PTX. `make ptx` runs it."""

import ctypes
import re
import sysconfig
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "plugins/module_utils/_gpu/load"
NVRTC = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvrtc/lib")


def compiled() -> str:
    """Return PTX for Turing, which the driver compiles for whichever later GPU it meets."""
    ctypes.CDLL(str(NVRTC / "libnvrtc-builtins.so.11.8"))
    nvrtc, program = ctypes.CDLL(str(NVRTC / "libnvrtc.so.11.2")), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), (FOLDER / "kernels.cu").read_bytes(), b"kernels.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=compute_75", b"--std=c++17")
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    part, size = "ProgramLog" if status else "PTX", ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{part}")(program, text)
    if status:
        raise SystemExit(text.value.decode())
    return text.value.decode()


def module_text() -> str:
    words = re.sub(r"//.*", "", compiled())
    lines = filter(None, (" ".join(line.split()) for line in words.splitlines()))
    ptx = "\n".join(lines)
    return f'"""The kernels of kernels.cu as PTX. `make ptx` writes this file."""\n\nPTX = """\\\n{ptx}\n"""\n'


if __name__ == "__main__":
    print(module_text(), end="")
