"""Puts every GPU that CUDA shows under load, and publishes what it measures. It judges nothing."""

from __future__ import annotations

import contextlib
import itertools
import json
import statistics
import struct
import threading
from collections.abc import Callable, Iterator
from ctypes import c_uint32, c_uint64
from functools import partial
from typing import Any, TextIO

from .cuda import Cuda, CudaError, Device
from .ptx import PTX

MIB = 1 << 20
OLDEST_CAPABILITY = (7, 5)
# What a GPU is doing. Each completes "while it was ...".
STARTING, OPENING, IDLE = "starting CUDA", "getting a context", "idle"
CHECKING, MULTIPLYING = "having its memory checked", "multiplying"
COPYING, SHARING = "having its copies timed", "copying between GPUs"
# As in kernels.cu: four products of 16 x 8 x 8 in each step of each warp.
STEPS, FLOPS_A_STEP = 1 << 14, 4 * 2 * 16 * 8 * 8
WARPS_A_BLOCK, BLOCKS_A_MULTIPROCESSOR = 4, 8
TALLY, ERRORS = struct.Struct("4I"), struct.Struct("2Q")
# Short enough for the watchdog of a GPU that drives a display.
LAUNCH_SECONDS = 1.0


class Worker:
    """Writes all that it knows as one line of JSON after each step, so that a hang loses nothing but that step."""

    def __init__(self, output: TextIO, multiplying_seconds: float) -> None:
        self._output, self._seconds = output, multiplying_seconds
        self._state: dict[str, Any] = {"stage": STARTING, "gpus": [], "pairs": []}
        self._lock = threading.Lock()

    def run(self) -> None:
        devices: list[Device] = []
        with self._stage(STARTING, self._state):
            devices = Cuda().devices()
        gpus = [{"uuid": each.uuid, "name": each.name, "stage": IDLE, **each.attributes} for each in devices]
        self._publish(self._state, gpus=gpus)
        fit = [(device, gpu) for device, gpu in zip(devices, gpus) if is_supported(gpu)]
        threads = [threading.Thread(target=self._load, args=each) for each in fit]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        # One at a time, since GPUs share their way to the host, and threads wait for one another in the driver.
        for device, gpu in (each for each in fit if "error" not in each[1]):
            with self._stage(COPYING, gpu):
                self._publish(gpu, **_host_copies(device), memory_gb_s=_memory_rate(device))
        for (sender, source), (receiver, target) in itertools.permutations(fit, 2):
            if "error" not in source and "error" not in target:
                with self._stage(SHARING, source, target):
                    ends = {"from": source["uuid"], "to": target["uuid"]}
                    self._publish(self._state, pairs=[*self._state["pairs"], ends | _peer_copy(sender, receiver)])
        self._publish(self._state, is_finished=True)

    def _load(self, device: Device, gpu: dict[str, Any]) -> None:
        stages: dict[str, Callable[[], dict[str, Any] | None]] = {
            OPENING: lambda: device.open(PTX),
            CHECKING: lambda: _check_memory(device),
            MULTIPLYING: lambda: _multiply(device, self._seconds),
        }
        for name, work in stages.items():
            if "error" not in gpu:
                with self._stage(name, gpu):
                    self._publish(gpu, **work() or {})

    @contextlib.contextmanager
    def _stage(self, name: str, *subjects: dict[str, Any]) -> Iterator[None]:
        for subject in subjects:
            self._publish(subject, stage=name)
        outcome = {}
        try:
            yield
        except Exception as error:
            code = error.code if isinstance(error, CudaError) else None
            outcome["error"] = {"code": code, "text": str(error), "stage": name}
        for subject in subjects:
            self._publish(subject, stage=IDLE, **outcome)

    def _publish(self, subject: dict[str, Any], **fields: object) -> None:
        with self._lock:
            subject.update(fields)
            self._output.write(json.dumps(self._state) + "\n")
            self._output.flush()


def is_supported(gpu: dict[str, Any]) -> bool:
    return (gpu["major"], gpu["minor"]) >= OLDEST_CAPABILITY


def _check_memory(device: Device) -> dict[str, Any]:
    # An integrated GPU's memory is the system's own, which other programs need too.
    size = int(device.free_bytes() * (0.1 if device.attributes["is_integrated"] else 0.9)) // 4096 * 4096
    with device.memory(ERRORS.size) as errors, device.memory(size) as memory:
        device.clear(errors, ERRORS.size)
        # Each pattern also goes in inverted, so every bit has held both values.
        for seed, inversion in itertools.product((1, 0x5A5A5A5A), (0, 0xFFFFFFFF)):
            _pass_over(device, "fill", memory, size, seed, inversion)
            _pass_over(device, "verify", memory, size, seed, inversion, errors)
        words, offset = ERRORS.unpack(device.read(errors, ERRORS.size))
    return {"checked_bytes": size, "wrong_words": words, "wrong_offset": offset}


def _multiply(device: Device, seconds: float) -> dict[str, Any]:
    blocks = device.attributes["multiprocessors"] * BLOCKS_A_MULTIPROCESSOR
    wrong: dict[str, int] = {}
    rates, signatures, rounds, spent = list[float](), list[list[int]](), 1, 0.0
    with device.memory(blocks * TALLY.size) as tallies:
        while spent < seconds or len(rates) < 2:
            device.clear(tallies, blocks * TALLY.size)
            arguments = (c_uint32(len(rates) << 12), c_uint32(rounds), c_uint32(STEPS), tallies)
            took = device.timed(partial(device.launch, "products", blocks, 32 * WARPS_A_BLOCK, *arguments))
            found = list(TALLY.iter_unpack(device.read(tallies, blocks * TALLY.size)))
            for multiprocessor, threads, count, _checksum in found:
                lost = threads != 32 * WARPS_A_BLOCK
                wrong[str(multiprocessor)] = wrong.get(str(multiprocessor), 0) + count + lost
            signatures.append(sorted({tally[3] for tally in found}))
            rates.append(blocks * WARPS_A_BLOCK * rounds * STEPS * FLOPS_A_STEP / took / 1e12)
            spent, rounds = spent + took, max(1, int(rounds * min(LAUNCH_SECONDS, seconds) / took))
    return {
        # The later launches show the speed that the GPU holds once it is warm.
        "tflops": statistics.median(rates[len(rates) // 2 :]),
        "wrong_products": wrong,
        "multiprocessors_agree": all(len(each) == 1 for each in signatures),
        # The first launch is the same on every GPU.
        "signature": signatures[0][0],
    }


def _host_copies(device: Device) -> dict[str, float]:
    device.use()
    size = _copy_size(device)
    with device.memory(size) as there, device.pinned_memory(size) as here:
        return {
            "from_host_gb_s": _rate(device, lambda: device.copy(there, here, size), size),
            "to_host_gb_s": _rate(device, lambda: device.copy(here, there, size), size),
        }


def _memory_rate(device: Device) -> float:
    """Time the call behind PyTorch's copy_, over far more than any cache holds. Reading and writing both count."""
    size = min(1024 * MIB, device.free_bytes() // 4) // 4096 * 4096
    with device.memory(size) as source, device.memory(size) as target:
        return _rate(device, lambda: device.copy(target, source, size), 2 * size, times=20)


def _peer_copy(sender: Device, receiver: Device) -> dict[str, Any]:
    receiver.use()
    size = _copy_size(receiver)
    with receiver.memory(ERRORS.size) as errors, receiver.memory(size) as target:
        # The allocation may still hold the last pair's copy.
        receiver.clear(target, size)
        receiver.clear(errors, ERRORS.size)
        receiver.wait()
        sender.use()
        with sender.memory(size) as source, sender.access_to(receiver) as is_direct:
            _pass_over(sender, "fill", source, size, 7, 0)
            times = 4 if is_direct else 1
            rate = _rate(sender, lambda: sender.copy_to(receiver, target, source, size), size, times, tries=2)
        receiver.use()
        _pass_over(receiver, "verify", target, size, 7, 0, errors)
        words, _offset = ERRORS.unpack(receiver.read(errors, ERRORS.size))
    return {"is_direct": is_direct, "gb_s": rate, "wrong_words": words}


def _copy_size(device: Device) -> int:
    return min(256 * MIB, device.free_bytes() // 8) // 4096 * 4096


def _pass_over(device: Device, kernel: str, memory: c_uint64, size: int, seed: int, mask: int, *more: c_uint64) -> None:
    blocks = device.attributes["multiprocessors"] * BLOCKS_A_MULTIPROCESSOR
    device.launch(kernel, blocks, 256, memory, c_uint64(size // 16), c_uint32(seed), c_uint32(mask), *more)


def _rate(device: Device, start: Callable[[], None], size: int, times: int = 4, tries: int = 3) -> float:
    """Return the GB/s of the best try. The first also wakes the link, and maps the memory."""
    return size * times / min(device.timed(start, times) for _try in range(tries)) / 1e9
