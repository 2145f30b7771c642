"""The two node images, AL2023 and Bottlerocket, and the user data that each takes. Pure."""

from __future__ import annotations

import re

from ...._core.errors import FleetError
from ...._core.options import about
from ...._core.toml import parse_toml
from ...._core.values import dig
from ...._kube.nodes.sharing import Sharing

AL2023, BOTTLEROCKET = "al2023", "bottlerocket"
DEFAULT_AMI_ALIAS = "al2023@v20260818"
# Karpenter compares user data as text, so any edit here replaces every node of every pool.
USER_DATA = """\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  featureGates:
    FastImagePull: true
"""
MIME_BOUNDARY = "gpufleet-user-data"
PLUGIN_SETTINGS = "settings.kubelet-device-plugins.nvidia"
# Bottlerocket takes a MIG profile for each model of GPU, and a node reads only its own.
MIG_MODELS = (
    *("a100.40gb", "a100.80gb", "h100.80gb", "h200.141gb", "b200.180gb", "b300.269gb"),
    *("rtxpro6000.96gb", "rtxpro4500.32gb"),
)


def is_bottlerocket(alias: str | None) -> bool:
    return (alias or "").startswith(f"{BOTTLEROCKET}@")


def dated_alias(alias: str | None) -> str | None:
    alias = (alias or "").strip()
    if alias and not re.fullmatch(r"al2023@v\d{8}|bottlerocket@v?\d+\.\d+\.\d+", alias):
        raise FleetError(
            f"ami_alias is '{alias}'. Give a dated AL2023 release, such as {DEFAULT_AMI_ALIAS}, or one of "
            "Bottlerocket, like bottlerocket@v1.63.0: with @latest Karpenter replaces nodes at each new image."
        )
    return alias or None


def alias_to_keep(current: str) -> str:
    """Choose the image of a pool that declares none. It stays as it is, so a new default of ours replaces no node."""
    if current and not current.endswith("@latest"):
        return current
    if is_bottlerocket(current):
        raise FleetError(f"The pool's class follows {current}. Set ami_alias to a release, like bottlerocket@v1.63.0.")
    return DEFAULT_AMI_ALIAS


def user_data(alias: str, extra: str | None, sharing: Sharing) -> str | None:
    """Build a class's user data. None leaves out the field, and so keeps what an adopted class has."""
    if is_bottlerocket(alias):
        return _bottlerocket_settings(extra, sharing)
    if not extra:
        return USER_DATA
    parts = {"application/node.eks.aws": USER_DATA, 'text/x-shellscript; charset="utf-8"': extra}
    body = "".join(f"--{MIME_BOUNDARY}\nContent-Type: {kind}\n\n{text.rstrip()}\n\n" for kind, text in parts.items())
    header = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{MIME_BOUNDARY}"\n\n'
    return f"{header}{body}--{MIME_BOUNDARY}--\n"


def _bottlerocket_settings(extra: str | None, sharing: Sharing) -> str | None:
    lines = []
    if (sharing.time_slicing or 1) > 1:
        lines += ['device-sharing-strategy = "time-slicing"', f"time-slicing.replicas = {sharing.time_slicing}"]
        # By default the resource would be nvidia.com/gpu.shared, which no job asks for.
        lines.append("time-slicing.rename-by-default = false")
    if sharing.splits:
        if not (size := re.fullmatch(r"all-(\dg\.\d+gb)", sharing.mig_profile or "")):
            raise FleetError("Bottlerocket makes MIG slices of only one size. Give a mig_profile like all-1g.10gb.")
        lines += ['device-partitioning-strategy = "mig"', *(f'mig.profile."{m}" = "{size[1]}"' for m in MIG_MODELS)]
    parts = [*([extra.rstrip()] if extra else []), *([f"[{PLUGIN_SETTINGS}]", *lines] if lines else [])]
    text = "".join(f"{part}\n" for part in parts)
    with about("Bottlerocket takes settings, and runs no script"):
        theirs = parse_toml(extra or "", "extra_user_data")
    if lines and dig(theirs, *PLUGIN_SETTINGS.split(".")) is not None:
        raise FleetError(f"time_slicing and mig_profile write {PLUGIN_SETTINGS}, as extra_user_data does. Keep one.")
    return text or None
