"""What each engine's configuration says about the NVIDIA runtime, and the smallest edit that changes it. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..._core.errors import FleetError
from ..._core.values import Json
from . import toml_text
from .toml_text import Key

NVIDIA = "nvidia"
RUNTIME_PATH = "/usr/bin/nvidia-container-runtime"
# The CRI plugin's name in versions 1, 2 and 3 of containerd's file.
CRI_PLUGINS = ("cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
IMAGES_PLUGIN = "io.containerd.cri.v1.images"
RUNC_TYPE = '"io.containerd.runc.v2"'
# Follows the default runtime's name, so that a later run can put the earlier one back.
REPLACED = re.compile(r'  # gpufleet replaced ("[^"\n]*")')
CRIO_RUNTIME = ("crio", "runtime")


@dataclass(frozen=True)
class Settings:
    """The part of an engine's configuration that is ours. The rest may hold logins, and is never shown."""

    # The program behind the runtime named nvidia, if there is one.
    runtime: str | None = None
    default: bool = False
    # None if the engine is too old for CDI.
    cdi: bool | None = False


@dataclass(frozen=True)
class DesiredSettings:
    present: bool = True
    # None leaves the default runtime as it is.
    default: bool | None = None
    cdi: bool = False

    def applied_to(self, now: Settings) -> Settings:
        if not self.present:
            # The GPU Operator installs a runtime of the same name elsewhere, which outlives the packages.
            packaged = now.runtime in (RUNTIME_PATH, "nvidia-container-runtime")
            return replace(now, runtime=None, default=False) if packaged else now
        default = now.default if self.default is None else self.default
        return Settings(now.runtime or RUNTIME_PATH, default, None if now.cdi is None else now.cdi or self.cdi)


def docker_file(text: str) -> Settings:
    config = _docker_json(text)
    runtime = config.get("runtimes", {}).get(NVIDIA)
    path = None if runtime is None else runtime.get("path") or NVIDIA
    return Settings(path, config.get("default-runtime") == NVIDIA, bool(config.get("features", {}).get("cdi")))


def docker_daemon(info: Json) -> Settings:
    runtime = (info.get("Runtimes") or {}).get(NVIDIA)
    path = None if runtime is None else runtime.get("path") or NVIDIA
    major = re.match(r"\d+", info.get("ServerVersion", ""))
    cdi = None if major and int(major[0]) < 25 else bool(info.get("CDISpecDirs"))
    return Settings(path, info.get("DefaultRuntime") == NVIDIA, cdi)


def edit_docker(text: str, now: Settings, wanted: Settings) -> str:
    """Edit daemon.json where the daemon (`now`) differs. Repeating a command-line option there would stop it."""
    config = _docker_json(text)
    if wanted.runtime and not now.runtime:
        config.setdefault("runtimes", {}).setdefault(NVIDIA, {"path": wanted.runtime, "args": []})
    elif now.runtime and not wanted.runtime and config.get("runtimes", {}).pop(NVIDIA, None) and not config["runtimes"]:
        del config["runtimes"]
    if wanted.default and not now.default:
        config["default-runtime"] = NVIDIA
    elif now.default and not wanted.default and config.get("default-runtime") == NVIDIA:
        del config["default-runtime"]
    if wanted.cdi and not now.cdi:
        config.setdefault("features", {})["cdi"] = True
    return text if config == _docker_json(text) else json.dumps(config, indent=4, ensure_ascii=False) + "\n"


def _docker_json(text: str) -> Json:
    try:
        config = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        raise FleetError(f"line {error.lineno} is not valid JSON. Correct it, then run again.") from None
    if isinstance(config, dict):
        runtimes, features = config.get("runtimes", {}), config.get("features", {})
        if isinstance(runtimes, dict) and isinstance(features, dict) and isinstance(runtimes.get(NVIDIA, {}), dict):
            return config
    raise FleetError("the file, its runtimes and its features must be JSON objects. Correct it, then run again.")


def cri_section(dump: str) -> dict[Key, str]:
    """Pick the CRI plugin's settings out of what `containerd config dump` prints."""
    values = toml_text.settings(dump).items()
    return {key[2:]: value for key, value in values if key[0] == "plugins" and key[2:] and key[1] in CRI_PLUGINS}


def containerd_dump(dump: str) -> Settings:
    cri = cri_section(dump)
    runtime = ("containerd", "runtimes", NVIDIA)
    path = toml_text.string(cri.get((*runtime, "options", "BinaryName"))) or None
    # No pod can start on a runtime that has no type.
    path = path if toml_text.string(cri.get((*runtime, "runtime_type"))) else None
    default = toml_text.string(cri.get(("containerd", "default_runtime_name"))) == NVIDIA
    return Settings(path, default, cri[("enable_cdi",)] == "true" if ("enable_cdi",) in cri else None)


def snapshotter_of(dump: str) -> str:
    since_version_3 = toml_text.settings(dump).get(("plugins", IMAGES_PLUGIN, "snapshotter"))
    return toml_text.string(since_version_3 or cri_section(dump).get(("containerd", "snapshotter")))


def version_in(text: str) -> int | None:
    """Return the version that one of containerd's files states. A dump by containerd 2 has 3 or more."""
    version = toml_text.settings(text).get(("version",), "")
    return int(version) if version.isdigit() else None


def disables_cri(dump: str) -> bool:
    return not set(CRI_PLUGINS).isdisjoint(toml_text.strings(toml_text.settings(dump).get(("disabled_plugins",))))


def configures_cri(text: str) -> bool:
    return any(key[0] == "plugins" and key[1:] and key[1] in CRI_PLUGINS for key in toml_text.keys(text))


def edit_containerd(text: str, dump: str, wanted: Settings) -> str:
    now, effective = containerd_dump(dump), cri_section(dump)
    if now == wanted:
        return text
    # containerd 2 ignores the CRI section of a file with no version.
    needs_version = version_in(text) is None and (version_in(dump) or 0) >= 3
    if (
        needs_version
        and _cri_plugin(text) == CRI_PLUGINS[0]
        and any(key[0] == "plugins" for key in toml_text.keys(text))
    ):
        raise FleetError("there is no version, so containerd 2 ignores the plugins' settings. Convert it to version 2.")
    if not toml_text.keys(text) or (needs_version and not configures_cri(text)):
        text = toml_text.assign(text, ("version",), "2")
    plugin = ("plugins", _cri_plugin(text))
    runtimes, default = (*plugin, "containerd", "runtimes"), (*plugin, "containerd", "default_runtime_name")
    if wanted.runtime and not now.runtime:
        if not any(key[: len(runtimes) + 1] == (*runtimes, "runc") for key in toml_text.keys(text)):
            # Before 2.0, naming any runtime drops the built-in one.
            text = toml_text.assign(text, (*runtimes, "runc", "runtime_type"), RUNC_TYPE)
        text = toml_text.assign(text, (*runtimes, NVIDIA, "runtime_type"), RUNC_TYPE)
        program = toml_text.string(effective.get(("containerd", "runtimes", NVIDIA, "options", "BinaryName")))
        own: dict[Key, str] = {("options", "BinaryName"): json.dumps(program or wanted.runtime)}
        for key, value in {**_inherited(effective), **own}.items():
            text = toml_text.assign(text, (*runtimes, NVIDIA, *key), value)
    elif not wanted.runtime:
        text = toml_text.remove(text, (*runtimes, NVIDIA))
    if wanted.default and not now.default:
        earlier = _default_runtime(effective)
        note = "" if earlier == "runc" else f"  # gpufleet replaced {json.dumps(earlier)}"
        text = toml_text.assign(REPLACED.sub("", text), default, json.dumps(NVIDIA) + note)
    elif now.default and not wanted.default:
        text = toml_text.assign(REPLACED.sub("", text), default, next(iter(REPLACED.findall(text)), '"runc"'))
    if wanted.cdi and not now.cdi:
        text = toml_text.assign(text, (*plugin, "enable_cdi"), "true")
    return text


def _cri_plugin(text: str) -> str:
    used = (key[1] for key in toml_text.keys(text) if key[0] == "plugins" and key[1:] and key[1] in CRI_PLUGINS)
    version = toml_text.settings(text).get(("version",))
    if version is None:
        return next(used, CRI_PLUGINS[0])
    return {"1": CRI_PLUGINS[0], "2": CRI_PLUGINS[1]}.get(version, CRI_PLUGINS[2])


def _default_runtime(cri: Mapping[Key, str]) -> str:
    name = toml_text.string(cri.get(("containerd", "default_runtime_name")))
    return "runc" if name in ("", NVIDIA) else name


def _inherited(cri: Mapping[Key, str]) -> dict[Key, str]:
    """Return the default runtime's settings to copy. Pods crash if SystemdCgroup differs from the kubelet's."""
    model = ("containerd", "runtimes", _default_runtime(cri))
    # A sandbox such as gVisor has options of another kind.
    if toml_text.string(cri.get((*model, "runtime_type"))) != toml_text.string(RUNC_TYPE):
        model = ("containerd", "runtimes", "runc")
    given = {key[3:]: value for key, value in cri.items() if key[:3] == model and key[3:] != ("runtime_type",)}
    return {key: value for key, value in given.items() if value not in ('""', "''", "0", "false", "[]")}


def crio_dump(dump: str) -> Settings:
    values = toml_text.settings(dump)
    path = toml_text.string(values.get((*CRIO_RUNTIME, "runtimes", NVIDIA, "runtime_path"))) or None
    return Settings(path, toml_text.string(values.get((*CRIO_RUNTIME, "default_runtime"))) == NVIDIA, True)


def crio_programs(dump: str) -> list[str]:
    """List the programs behind CRI-O's other runtimes."""
    paths = (value for key, value in toml_text.settings(dump).items() if key[4:] == ("runtime_path",))
    return [path for path in map(toml_text.string, paths) if path.endswith(("/runc", "/crun"))]


def edit_crio(text: str, dump: str, wanted: Settings) -> str:
    """Edit the text of CRI-O's drop-in file. The result is empty when no setting remains."""
    now, values = crio_dump(dump), toml_text.settings(dump)
    runtimes, default = (*CRIO_RUNTIME, "runtimes"), (*CRIO_RUNTIME, "default_runtime")
    if wanted.default != now.default:
        text = (
            toml_text.assign(text, default, json.dumps(NVIDIA)) if wanted.default else toml_text.remove(text, default)
        )
    if wanted.runtime and not now.runtime:
        entries = {"runtime_path": json.dumps(wanted.runtime), "runtime_type": '"oci"'}
        # CRI-O's own packages keep conmon off the path, and name it for each runtime.
        for key, value in values.items():
            if key[:3] == runtimes and key[4:] == ("monitor_path",) and toml_text.string(value):
                entries.setdefault("monitor_path", value)
        for name, value in entries.items():
            text = toml_text.assign(text, (*runtimes, NVIDIA, name), value)
    elif now.runtime and not wanted.runtime:
        text = toml_text.remove(text, (*runtimes, NVIDIA))
    return text if now == wanted or toml_text.settings(text) else ""
