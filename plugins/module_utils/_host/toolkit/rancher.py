"""The containerd inside k3s and RKE2.

Each writes containerd's file anew at every start, and adds NVIDIA's runtime if it finds the program. So no edit of that
file would last: a restart adds the runtime, and a setting of their own makes it the default.
"""

from __future__ import annotations

import glob
import re
from dataclasses import replace

from ..._core.errors import FleetError
from ..system import engines, host
from ..system.engines import Daemon
from . import settings
from .settings import NVIDIA, DesiredSettings, Settings

UNITS = {"k3s": ("k3s", "k3s-agent"), "rke2": ("rke2-server", "rke2-agent")}
AS_DEFAULT = f"# Written by gpufleet.\ndefault-runtime: {NVIDIA}\n"


def read_daemon(name: str) -> Daemon:
    daemons = [engines.read_daemon(unit) for unit in UNITS[name]]
    return next((each for each in daemons if each.active), daemons[0])


def drop_in(name: str, daemon: Daemon) -> str:
    return f"{_config_file(name, daemon)}.d/99-gpufleet.yaml"


def running_settings(name: str, daemon: Daemon) -> Settings:
    main = _config_file(name, daemon)
    written = "\n".join(host.read_text(each) or "" for each in (main, *sorted(glob.glob(f"{main}.d/*.y*ml"))))
    declared = re.findall(r"""^data-dir: *["']?([^\s"'#]+)""", written, re.MULTILINE)
    folder = daemon.option("--data-dir", "-d") or (declared[-1] if declared else f"/var/lib/rancher/{name}")
    text = host.read_text(path := f"{folder}/agent/etc/containerd/config.toml")
    if text is None and daemon.active:
        raise FleetError(f"{name} has written no {path}. If it uses another engine, name that one in engines.")
    found = settings.containerd_dump(text or "")
    # CDI is on by default from containerd 2. Before that only a template of the user's own can turn it on.
    is_on = found.cdi or (found.cdi is None and (settings.version_in(text or "") or 0) >= 3)
    return replace(found, cdi=True if is_on else None)


def wanted_settings(now: Settings, desired: DesiredSettings) -> Settings:
    """Apply what is desired. A removal leaves the runtime, which goes at the first start after its program has."""
    wanted = desired.applied_to(now)
    return wanted if desired.present else replace(wanted, runtime=now.runtime)


def _config_file(name: str, daemon: Daemon) -> str:
    return daemon.option("--config", "-c") or f"/etc/rancher/{name}/config.yaml"
