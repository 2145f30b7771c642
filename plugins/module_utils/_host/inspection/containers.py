"""Runs the test container, and the user's own, on whichever engine a host has."""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut, some
from ..._core.options import COMMAND, SECONDS
from ..._core.values import Json
from ..._gpu.diagnosis import diagnose
from ..system.engines import QUERY_SECONDS
from ..toolkit.engines import Engine

# The toolkit mounts nvidia-smi from the host, so any image with glibc will do.
DEFAULT_IMAGE = "public.ecr.aws/amazonlinux/amazonlinux:2023-minimal"
CONTAINER_OPTIONS: Json = {
    "image": {"type": "str", "default": DEFAULT_IMAGE},
    "pull": {"type": "str", "choices": ["missing", "always", "never"], "default": "missing"},
    "workload_image": {"type": "str"},
    "workload_command": {"type": "list", "elements": "str", "default": [], **COMMAND},
    "timeout": {"type": "int", "default": 600, **SECONDS},
}
IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)
# CRI-O has no command that runs a container.
RUNNERS = ("docker", "podman", "containerd")
ALL_GPUS = ("--env", "NVIDIA_VISIBLE_DEVICES=all", "--env", "NVIDIA_DRIVER_CAPABILITIES=compute,utility")
# Where the kubelet's images are.
CTR = ("ctr", "--namespace", "k8s.io")


@dataclass(frozen=True)
class ContainerTest:
    image: str
    pull: str
    workload_image: str | None
    workload_command: Sequence[str]
    timeout: int

    @classmethod
    def from_options(cls, options: Json) -> ContainerTest:
        test = cls(**options)
        for image in (test.image, *filter(None, [test.workload_image])):
            if not IMAGE.fullmatch(image):
                raise FleetError(f"{image!r} is not an image's name. Give one like registry.example.com/team/name:1.")
        if test.workload_command and not test.workload_image:
            raise FleetError("workload_command needs workload_image. Set that too.")
        if test.timeout < 1:
            raise FleetError("The container test's timeout must be a positive number of seconds.")
        return test


def check_gpus_are_visible(test: ContainerTest, engine: Engine, gpus: Sequence[Json], deadline: Deadline) -> None:
    outcome = _run(engine, test.image, test.pull, ["nvidia-smi", "-L"], deadline)
    if outcome.status:
        raise FleetError(f"The test container failed on {engine.name}: {outcome.last_words(2)}. {_advice(outcome)}")
    seen = re.findall(r"^GPU \d+:.*\(UUID: (\S+)\)", outcome.output, re.MULTILINE)
    if unseen := [str(index) for index, gpu in enumerate(gpus) if gpu["uuid"] not in seen]:
        raise FleetError(
            f"A container on {engine.name} sees {len(seen)} of {len(gpus)} GPUs, and not GPU {some(unseen)}. "
            "Check the CDI specification and /etc/nvidia-container-runtime/config.toml."
        )


def run_workload(test: ContainerTest, engine: Engine, deadline: Deadline) -> None:
    outcome = _run(engine, test.workload_image or "", test.pull, test.workload_command, deadline)
    if outcome.status:
        raise FleetError(
            f"The workload {test.workload_image} ended with status {outcome.status} on {engine.name}: "
            f"{outcome.last_words(5)}. Run it on the host to see more."
        )


def _advice(outcome: programs.Outcome) -> str:
    said = outcome.output + outcome.errors
    if "unresolvable CDI devices" in said:
        return "The engine cannot read the CDI specification. Put it in nvidia_toolkit_engines, and run that role."
    return diagnose(said) or "Check that the image has glibc, and that the engine can run any container."


def _run(engine: Engine, image: str, pull: str, command: Sequence[str], deadline: Deadline) -> programs.Outcome:
    name = f"gpufleet-test-{uuid.uuid4().hex[:12]}"
    client = CTR if engine.name == "containerd" else (engine.name,)
    snapshotter = ["--snapshotter", engine.snapshotter] if engine.snapshotter else []
    if engine.name == "containerd":
        runtime = ["--runc-binary", engine.effective.runtime or ""]
        start = [*CTR, "run", "--rm", *snapshotter, *runtime, *ALL_GPUS, image, name, *command]
        removals = [[*CTR, "tasks", "delete", "--force", name], [*CTR, "containers", "delete", name]]
    else:
        by_cdi = ("--device", "nvidia.com/gpu=all", "--security-opt", "label=disable")
        devices = by_cdi if engine.name == "podman" else ("--runtime", "nvidia", *ALL_GPUS)
        entry = [f"--entrypoint={command[0]}"] if command else []
        isolated = ("--rm", "--name", name, "--pull=never", "--network=none")
        start = [engine.name, "run", *isolated, *devices, *entry, image, *command[1:]]
        removals = [[engine.name, "rm", "--force", name]]
    try:
        if pull == "always" or not _has_image(client, image):
            _pull([*client, *(["images"] if client == CTR else []), "pull", *snapshotter], image, pull, deadline)
        deadline.doing(f"running {image} on {engine.name}")
        return programs.run(start, max(1, deadline.remaining))
    except TimedOut:
        # The daemon would keep the container, and its hold on the GPUs.
        for removal in removals:
            with contextlib.suppress(TimedOut):
                programs.run(removal, QUERY_SECONDS)
        raise FleetError(
            f"{image} did not finish on {engine.name} in {deadline.seconds:g} s, and was stopped. Raise the timeout."
        ) from None


def _has_image(client: Sequence[str], image: str) -> bool:
    if client == CTR:
        return image in programs.run([*CTR, "images", "list", "--quiet"], QUERY_SECONDS).output.split()
    return programs.run([*client, "image", "inspect", image], QUERY_SECONDS).status == 0


def _pull(command: list[str], image: str, pull: str, deadline: Deadline) -> None:
    advice = "Load it onto the host, or name an image that the host can get."
    if pull == "never":
        raise FleetError(f"{command[0]} does not have the image {image}, and pull is 'never'. {advice}")
    deadline.doing(f"pulling {image}")
    outcome = programs.run([*command, image], max(1, deadline.remaining))
    if outcome.status:
        raise FleetError(f"{command[0]} cannot pull {image}: {outcome.last_words(1)}. {advice}")
