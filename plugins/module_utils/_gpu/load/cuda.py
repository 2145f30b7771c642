"""Calls the driver's own CUDA library through ctypes."""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

# Numbers of CUdevice_attribute.
ATTRIBUTES = {
    "clock_khz": 13,
    "multiprocessors": 16,
    "is_integrated": 18,
    "memory_clock_khz": 36,
    "memory_bus_bits": 37,
    "major": 75,
    "minor": 76,
}
# A thread that waits for its GPU then sleeps, and does not spin.
BLOCKING_SYNC = 4


class CudaError(Exception):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} gave error {code} ({name})")
        self.code = code


class Cuda:
    """The library. Raises OSError if the machine has none."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise CudaError(function, code, (name.value or b"unnamed").decode())

    def get(self, kind: Any, function: str, *arguments: object) -> Any:
        """Call a function whose first parameter receives its answer."""
        answer = kind()
        self.call(function, byref(answer), *arguments)
        return answer

    def devices(self) -> list[Device]:
        self.call("cuInit", 0)
        return [Device(self, number) for number in range(self.get(c_int, "cuDeviceGetCount").value)]


class Device:
    """One GPU, or one MIG slice. A thread calls `use` before anything that needs its context."""

    def __init__(self, cuda: Cuda, number: int) -> None:
        self._cuda = cuda
        self._handle = cuda.get(c_int, "cuDeviceGet", number)
        self.name: str = cuda.get(ctypes.c_char * 256, "cuDeviceGetName", 256, self._handle).value.decode()
        # This first version of the call gives a slice the UUID of its GPU.
        self.uuid = f"GPU-{uuid.UUID(bytes=cuda.get(ctypes.c_char * 16, 'cuDeviceGetUuid', self._handle).raw)}"
        self.attributes = {
            name: cuda.get(c_int, "cuDeviceGetAttribute", code, self._handle).value for name, code in ATTRIBUTES.items()
        }
        self._context, self._module, self._events = c_void_p(), c_void_p(), list[c_void_p]()

    def open(self, ptx: str) -> None:
        cuda = self._cuda
        cuda.call("cuDevicePrimaryCtxSetFlags_v2", self._handle, BLOCKING_SYNC)
        self._context = cuda.get(c_void_p, "cuDevicePrimaryCtxRetain", self._handle)
        self.use()
        self._module = cuda.get(c_void_p, "cuModuleLoadData", ptx.encode())
        self._events = [cuda.get(c_void_p, "cuEventCreate", 0) for _each in range(2)]

    def use(self) -> None:
        self._cuda.call("cuCtxSetCurrent", self._context)

    def free_bytes(self) -> int:
        return int(self._cuda.get(c_size_t, "cuMemGetInfo_v2", byref(c_size_t())).value)

    @contextlib.contextmanager
    def memory(self, size: int) -> Iterator[c_uint64]:
        """Allocate memory on the device. After an error it stays, since the context is then of no more use."""
        address = self._cuda.get(c_uint64, "cuMemAlloc_v2", c_size_t(size))
        yield address
        self.use()
        self._cuda.call("cuMemFree_v2", address)

    @contextlib.contextmanager
    def pinned_memory(self, size: int) -> Iterator[c_void_p]:
        address = self._cuda.get(c_void_p, "cuMemHostAlloc", c_size_t(size), 0)
        yield address
        self._cuda.call("cuMemFreeHost", address)

    def launch(self, kernel: str, blocks: int, threads: int, *arguments: Any) -> None:
        function = self._cuda.get(c_void_p, "cuModuleGetFunction", self._module, kernel.encode())
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self._cuda.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)

    def clear(self, address: c_uint64, size: int) -> None:
        self._cuda.call("cuMemsetD32_v2", address, 0, c_size_t(size // 4))

    def read(self, address: c_uint64, size: int) -> bytes:
        found = ctypes.create_string_buffer(size)
        self._cuda.call("cuMemcpyDtoH_v2", found, address, c_size_t(size))
        return found.raw

    def copy(self, target: c_uint64 | c_void_p, source: c_uint64 | c_void_p, size: int) -> None:
        """Start a copy within the device, or between it and pinned memory."""
        ends = ("H" if isinstance(address, c_void_p) else "D" for address in (source, target))
        self._cuda.call(f"cuMemcpy{'to'.join(ends)}Async_v2", target, source, c_size_t(size), None)

    def copy_to(self, peer: Device, target: c_uint64, source: c_uint64, size: int) -> None:
        self._cuda.call("cuMemcpyPeerAsync", target, peer._context, source, self._context, c_size_t(size), None)

    @contextlib.contextmanager
    def access_to(self, peer: Device) -> Iterator[bool]:
        """Yield whether copies to a peer go directly. Otherwise the driver takes them through the host."""
        is_direct = bool(self._cuda.get(c_int, "cuDeviceCanAccessPeer", self._handle, peer._handle).value)
        if is_direct:
            self._cuda.call("cuCtxEnablePeerAccess", peer._context, 0)
        yield is_direct
        # Without NVSwitches a device may have only eight peers at once.
        if is_direct:
            self.use()
            self._cuda.call("cuCtxDisablePeerAccess", peer._context)

    def wait(self) -> None:
        self._cuda.call("cuCtxSynchronize")

    def timed(self, start: Callable[[], None], times: int = 1) -> float:
        """Return the seconds that some work takes by the GPU's own clock."""
        self._cuda.call("cuEventRecord", self._events[0], None)
        for _time in range(times):
            start()
        self._cuda.call("cuEventRecord", self._events[1], None)
        self.wait()
        return max(1e-9, float(self._cuda.get(c_float, "cuEventElapsedTime", *self._events).value) / 1000)
