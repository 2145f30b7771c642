"""What every part of the lab needs from the machine: a cache, child processes, one turn at a time, and no way out."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
LOCK_FILE = Path("/tmp/gpufleet-lab.lock")
# Set for the commands that a lab runs, so that a lab among them does not wait for its own parent.
INSIDE_LAB = "GPUFLEET_INSIDE_LAB"
# Set while a process or its parent holds the machine's lock. The value is the directory of that turn.
TURN = "GPUFLEET_LAB_TURN"

_CLONE_NEWNS = 0x00020000
_CLONE_NEWNET = 0x40000000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_SYS_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NANOSECONDS = 6_000_000

# The kernel sends the parent-death signal when the starting *thread* ends, so one lasting thread starts every child.
_starter = ThreadPoolExecutor(max_workers=1, thread_name_prefix="lab-starter")
_isolated = False


class LabError(RuntimeError):
    """The lab itself could not do what was asked."""


def cache_dir() -> Path:
    """Where downloads and builds are kept between runs."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpufleet-lab"
    path.mkdir(parents=True, exist_ok=True)
    return path


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.05) -> T:
    """Return the probe's first true answer."""
    deadline = time.monotonic() + timeout
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return answer


def free_ports(count: int) -> list[int]:
    """Below the range from which the kernel takes ports for outgoing connections, so that none is taken meanwhile."""
    found: set[int] = set()
    while len(found) < count:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 12000 + secrets.randbelow(20000))) as own:
            found.add(own.getsockname()[1])
    return list(found)


def start(
    command: Sequence[str | Path],
    *,
    log: Path | None = None,
    env: Mapping[str, str] | None = None,
    death_signal: signal.Signals = signal.SIGKILL,
    **options: Any,
) -> subprocess.Popen[Any]:
    """Start a child in a process group of its own. On Linux it gets `death_signal` if the lab is killed outright."""
    arguments = [str(part) for part in command]
    if sys.platform == "linux":
        arguments = ["setpriv", "--pdeathsig", death_signal.name.removeprefix("SIG"), "--", *arguments]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    with contextlib.ExitStack() as stack:
        if log:
            options.update(stdout=stack.enter_context(log.open("ab")), stderr=subprocess.STDOUT)
        return _starter.submit(subprocess.Popen, arguments, env=env, **options).result()


def stop(process: subprocess.Popen[Any], *, grace: float = 10, first: signal.Signals = signal.SIGTERM) -> None:
    """Ask a child to end, and kill its process group if it has not after `grace` seconds."""
    if process.poll() is not None:
        return
    process.send_signal(first)
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def kill_tree(process: subprocess.Popen[Any]) -> None:
    """SIGKILL a child and everything below it, whatever their process groups."""
    if process.poll() is not None:
        return
    frozen: list[psutil.Process] = []
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        # Stopped first, so that none can fork or react to another's death.
        while moving := [each for each in (root, *root.children(recursive=True)) if each not in frozen]:
            for each in moving:
                frozen.append(each)
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.suspend()
    for each in frozen:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
    # A module in lab.module_server is killed only as its client's files close.
    wait_until(lambda: all(map(_has_ended, frozen)), "killed processes to end", interval=0.002)


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def running(command: Sequence[str | Path], *, grace: float = 10, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """`start` on entry and `stop` on exit."""
    process = start(command, **options)
    try:
        yield process
    finally:
        stop(process, grace=grace)


def schedule_as_batch() -> None:
    """Make this thread, and all that it starts, switch places on a core less often.

    The labs' programs wake each other all the time, and each switch costs CPU. Only speed depends on it.
    """
    if sys.platform == "linux" and (number := _SYS_SCHED_SETATTR.get(os.uname().machine)):
        # Python's own call cannot set the slice, which Linux takes from 6.12 on.
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_BATCH, 0, os.nice(0), 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)


def unwind_on_termination() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that every `with` block cleans up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


@contextlib.contextmanager
def machine_lock() -> Iterator[None]:
    """Hold the machine's one turn to run labs: two runs at once starve each other into time-outs.

    The processes that this one starts share its turn, each with a lab of its own.
    """
    if os.environ.get(TURN):
        yield
        return
    with contextlib.suppress(FileExistsError):
        LOCK_FILE.touch(exist_ok=False)
    with LOCK_FILE.open() as handle:
        try:
            if not os.environ.get(INSIDE_LAB):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("another lab is running on this machine; waiting for it to end")
            fcntl.flock(handle, fcntl.LOCK_EX)
        with tempfile.TemporaryDirectory(prefix="gpufleet-turn-") as os.environ[TURN]:
            try:
                yield
            finally:
                del os.environ[TURN]


def turn_directory() -> Path:
    """What the labs of this turn have in common. It goes when the turn ends."""
    return Path(os.environ[TURN])


def can_isolate() -> bool:
    """Whether `isolate` will work. Root in an unprivileged container may not make namespaces."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return False
    return subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, check=False).returncode == 0


def is_isolated() -> bool:
    return _isolated


def isolate() -> bool:
    """As root, move into new network and mount namespaces that have only loopback. Return whether that happened.

    Namespaces belong to a thread and to what it starts afterwards: call this from the main thread, after every
    download and before any server starts. Without the privilege, the lab simply stays on the machine's loopback.
    """
    global _isolated, _starter
    if _isolated or sys.platform != "linux" or os.geteuid() != 0:
        return _isolated
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWNET | _CLONE_NEWNS) != 0:
        say(f"no namespaces here ({os.strerror(ctypes.get_errno())}); staying on loopback")
        return False
    if libc.mount(b"none", b"/", None, _MS_REC | _MS_SLAVE, None) != 0:
        raise LabError(f"cannot keep the lab's mounts to itself: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # A starter thread from before would put its children in the old namespaces.
    _starter = ThreadPoolExecutor(max_workers=1, thread_name_prefix="lab-starter")
    _isolated = True
    return True
