"""Reads each engine's effective configuration, and works out the edit that the desired settings need."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..._core import programs
from ..._core.errors import FleetError
from ..._core.jobs import job
from ..._core.values import Json, version_order
from ..packages.model import FileChange
from ..system import engines, host
from ..system.engines import Daemon
from . import rancher, settings, toml_text
from .settings import DesiredSettings, Settings

# Each engine, and the program that shows it is installed.
PROGRAMS = {"docker": "dockerd", **{name: name for name in ("podman", "containerd", "crio", *rancher.UNITS)}}
# These show the settings that they run with, and so show an edit only after their restart.
SHOWS_RUNNING_SETTINGS = ("docker", *rancher.UNITS)
FIRST_PODMAN_WITH_CDI = "4.1"
# The first release of each engine that reads CDI 0.7, which the toolkit writes from 1.19.1 on.
FIRST_WITH_CDI_0_7 = {"docker": "26.1", "podman": "5.1", "containerd": "1.7.16", "crio": "1.30"}
NVIDIA_RUNTIME_CONFIG = "/etc/nvidia-container-runtime/config.toml"
CRIO_DROP_IN = "99-nvidia.toml"
# Holds the invocation of the service that ran when we changed its file, so a killed run's restart is not forgotten.
RESTART_MARK = "/run/gpufleet-restart-{}"


@dataclass(frozen=True)
class Engine:
    name: str
    daemon: Daemon
    effective: Settings
    wanted: Settings
    edit: FileChange | None = None
    # The running daemon has not read what its files say.
    outdated: bool = False
    # Containers that a restart would stop, with or without a GPU.
    fragile_containers: tuple[str, ...] = ()
    snapshotter: str = ""


def installed() -> list[str]:
    return [name for name, program in PROGRAMS.items() if programs.find(program)]


def read_engine(name: str, desired: DesiredSettings | None = None) -> Engine:
    """Read an engine's settings, and the edit that `desired` needs. Without `desired`, only read the settings."""
    if name == "podman":
        has = Settings(cdi=None if _is_before(name, FIRST_PODMAN_WITH_CDI) else True)
        return Engine(name, Daemon(), has, has)
    daemon = rancher.read_daemon(name) if name in rancher.UNITS else engines.read_daemon(name)
    readers = {"docker": _docker, "containerd": read_containerd, "crio": _crio}
    engine = readers[name](daemon, desired) if name in readers else _rancher(name, daemon, desired)
    marked = daemon.active and host.read_text(RESTART_MARK.format(name)) == daemon.invocation
    return replace(engine, outdated=engine.outdated or marked)


def needs_old_cdi(found: Iterable[Engine]) -> bool:
    """Say whether any of these engines has CDI, and is too old for the toolkit's default format."""
    with_cdi = (each.name for each in found if each.wanted.cdi and each.name in FIRST_WITH_CDI_0_7)
    return any(_is_before(name, FIRST_WITH_CDI_0_7[name]) for name in with_cdi)


def _is_before(name: str, release: str) -> bool:
    version = engines.version_of(PROGRAMS[name])
    return version is not None and version_order(version) < version_order(release)


def describe(engine: Engine) -> Json:
    now = engine.effective
    return {"nvidia_runtime": now.runtime, "nvidia_is_default": now.default, "cdi": bool(now.cdi)}


def is_serving_kubernetes(name: str) -> bool:
    """Say whether containerd's CRI plugin is up. containerd starts even if that plugin rejects the configuration."""
    if name != "containerd" or not programs.find("ctr"):
        return False
    listing = programs.run(["ctr", "plugins", "list"], engines.QUERY_SECONDS).output
    return bool(re.search(r"^io\.containerd\.grpc\.v1\s+cri\s.*\bok\s*$", listing, re.MULTILINE))


def _docker(daemon: Daemon, desired: DesiredSettings | None) -> Engine:
    path = daemon.option("--config-file") or "/etc/docker/daemon.json"
    with _about(path):
        written = settings.docker_file(host.read_text(path) or "")
    # Asking a stopped daemon would start it, through its socket.
    info = _docker_info() if daemon.active else {}
    now = settings.docker_daemon(info) if info else written
    wanted = desired.applied_to(now) if desired else now

    def change(text: str) -> str:
        # What only the file has would come back at the next start.
        unread = desired and not desired.present and not now.runtime
        before, after = (written, desired.applied_to(written)) if desired and unread else (now, wanted)
        return settings.edit_docker(text, before, after)

    fragile = _running_containers() if info.get("ContainersRunning") and not info.get("LiveRestoreEnabled") else ()
    return Engine("docker", daemon, now, wanted, _edit(path, change), daemon.active and now != wanted, fragile)


def _running_containers() -> tuple[str, ...]:
    rows = map(str.split, engines.ask(["docker", "ps", "--format", "{{.ID}} {{.Names}} {{.Image}}"]).splitlines())
    return tuple(job(f"container {name} of {image}, which a restart stops", key) for key, name, image in rows)


def _docker_info() -> Json:
    try:
        info = dict(json.loads(engines.ask(["docker", "info", "--format", "{{json .}}"])))
    except (ValueError, TypeError):
        info = {}
    if not info.get("ServerVersion"):
        raise FleetError("Docker's service is active, but 'docker info' gets no answer. Read 'journalctl -u docker'.")
    return info


def read_containerd(daemon: Daemon, desired: DesiredSettings | None) -> Engine:
    main = daemon.option("--config", "-c") or "/etc/containerd/config.toml"
    dump = engines.ask(["containerd", *(["--config", main] if os.path.exists(main) else []), "config", "dump"])
    if desired and desired.present and settings.disables_cri(dump):
        raise FleetError(
            f"containerd's CRI plugin is in disabled_plugins in {main}, so it would ignore the NVIDIA runtime. "
            "Enable it, or if this containerd only serves Docker, take containerd out of engines."
        )
    now = settings.containerd_dump(dump)
    wanted = desired.applied_to(now) if desired else now
    edit = None
    if wanted != now:
        edit = _edit(_file_that_wins(main, dump), lambda text: settings.edit_containerd(text, dump, wanted))
    return Engine("containerd", daemon, now, wanted, edit, snapshotter=settings.snapshotter_of(dump))


def _file_that_wins(main: str, dump: str) -> str:
    """Find the last file with a CRI section. containerd 1 takes only that one, so a new drop-in would erase it."""
    files, winner, version = [main], main, None
    # containerd 1 lists the files that it read, in no order. A relative pattern may have matched none for it.
    read = toml_text.strings(toml_text.settings(dump).get(("imports",)))
    for path in files:
        with _about(path):
            text = host.read_text(path) or ""
            version = settings.version_in(text) if path == main else version
            # containerd 2 merges its files, but loses a runtime that stands in one of another version.
            counts = (settings.version_in(dump) or 0) < 3 or settings.version_in(text) in (None, version)
            winner = path if counts and settings.configures_cri(text) else winner
            patterns = toml_text.strings(toml_text.settings(text).get(("imports",)))
        for pattern in patterns:
            found = sorted(glob.glob(os.path.normpath(os.path.join(os.path.dirname(path), pattern))))
            files.extend(each for each in found if each not in files and (each in read or main not in read))
    return winner


def _rancher(name: str, daemon: Daemon, desired: DesiredSettings | None) -> Engine:
    now, path = rancher.running_settings(name, daemon), rancher.drop_in(name, daemon)
    if desired is None:
        return Engine(name, daemon, now, now)
    is_ours = os.path.exists(path)
    if not daemon.active:
        now = replace(rancher.wanted_settings(now, desired), default=is_ours)
    wanted = rancher.wanted_settings(now, desired)
    # A default that the user's own file sets needs none of ours, and is not ours to undo.
    sets_default = wanted.default and (is_ours or not now.default)
    edit = _edit(path, lambda _text: rancher.AS_DEFAULT if sets_default else "")
    is_theirs = now.default and not wanted.default and not is_ours
    return Engine(name, daemon, now, wanted, edit, daemon.active and now != wanted and not is_theirs)


def _crio(daemon: Daemon, desired: DesiredSettings | None) -> Engine:
    folder = daemon.option("--config-dir", "-d") or "/etc/crio/crio.conf.d"
    main = daemon.option("--config", "-c")
    dump = engines.ask(["crio", *(["--config", main] if main else []), "--config-dir", folder, "config"])
    now = settings.crio_dump(dump)
    wanted = desired.applied_to(now) if desired else now
    if wanted.runtime and not now.runtime:
        _require_low_level_runtime(settings.crio_programs(dump))
    edit = _edit(os.path.join(folder, CRIO_DROP_IN), lambda text: settings.edit_crio(text, dump, wanted))
    return Engine("crio", daemon, now, wanted, edit)


def _require_low_level_runtime(off_the_path: Sequence[str]) -> None:
    """Refuse a host on which NVIDIA's runtime cannot find the runc or crun that it hands every container to."""
    with _about(NVIDIA_RUNTIME_CONFIG):
        config = toml_text.settings(host.read_text(NVIDIA_RUNTIME_CONFIG) or "")
    names = toml_text.strings(config.get(("nvidia-container-runtime", "runtimes"))) or ["runc", "crun"]
    if not any(map(programs.find, names)):
        advice = f"Link {off_the_path[0]} into /usr/local/bin" if off_the_path else "Install one"
        raise FleetError(
            f"NVIDIA's runtime needs {' or '.join(names)} on the path, and can start no container without. "
            f"{advice}, then run again."
        )


def _edit(path: str, change: Callable[[str], str]) -> FileChange | None:
    before = host.read_bytes(path)
    with _about(path):
        after = change((before or b"").decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return None if after == (before or b"") else FileChange(path, before, after or None)


@contextlib.contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise FleetError(f"In {path}, {error}") from None
