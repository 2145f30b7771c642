"""Runs Helm 3 or 4, with the same cluster connection as the task."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut
from ..._core.values import Json
from ..._kube.api import Kube

# The first release with --labels, `get metadata` and --dry-run=server.
OLDEST = (3, 13)
# Each of these variables would override the kubeconfig that we give Helm.
OVERRIDING_VARIABLES = (
    "HELM_KUBEAPISERVER",
    "HELM_KUBEASGROUPS",
    "HELM_KUBEASUSER",
    "HELM_KUBECAFILE",
    "HELM_KUBECONTEXT",
    "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
    "HELM_KUBETLS_SERVER_NAME",
    "HELM_KUBETOKEN",
)
# Helm gets this long past its own time-out to record a failure. Killed, it would leave the release pending.
GRACE_SECONDS = 10


# Helm exits with 1 whatever went wrong, so these parts of what it prints stand in for error codes.
CODES = ("release: not found", "another operation", "no matches for kind", "conflict occurred while applying")
NO_RELEASE, BUSY, UNKNOWN_KIND, CONFLICT = CODES


class HelmError(FleetError):
    """Helm ended with an error. `code` is one of CODES, or empty."""

    def __init__(self, command: str, said: str) -> None:
        super().__init__(f"helm {command} failed: {' '.join(said.split()).rstrip('.')}.")
        self.code = next((code for code in CODES if code in said), "")


@dataclass(frozen=True)
class Address:
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def arguments(self) -> tuple[str, str]:
        return self.name, f"--namespace={self.namespace}"


class Helm:
    def __init__(self, kube: Kube, deadline: Deadline, binary: str | None = None) -> None:
        program = programs.find(binary or "helm")
        if not program:
            raise FleetError(f"Cannot find {binary or 'helm'}. Install Helm 3.13 or later, or set binary_path to it.")
        self._program, self._kube, self._deadline = program, kube, deadline
        # The directory is removed when the module ends.
        self._downloads = tempfile.TemporaryDirectory(prefix="gpufleet-charts-")
        said = programs.run([program, "version", "--template={{.Version}}"], deadline.request_timeout)
        found = re.match(r"v?(\d+)\.(\d+)", said.output)
        if not found or not OLDEST <= (int(found[1]), int(found[2])) < (5, 0):
            raise FleetError(f"{program} gives its version as '{said.last_words(1)}'. Use Helm 3.13 or later, or 4.")
        self.major = int(found[1])

    def status(self, release: Address) -> Json | None:
        """Return the newest revision with its values and manifest, or None if there is no such release."""
        try:
            return dict(self._json(["status", *release.arguments]))
        except HelmError as error:
            if error.code == NO_RELEASE:
                return None
            raise

    def metadata(self, release: Address) -> Json:
        return dict(self._json(["get", "metadata", *release.arguments]))

    def labelled(self, selector: str, namespace: str | None = None) -> list[Address]:
        """List the releases with these labels, whatever their status."""
        scope = f"--namespace={namespace}" if namespace else "--all-namespaces"
        every_status = ["--all"] if self.major == 3 else []
        found = self._json(["list", scope, f"--selector={selector}", *every_status]) or []
        return [Address(each["namespace"], each["name"]) for each in found if each["status"] != "uninstalled"]

    def pull(self, chart: str, version: str, repository: str | None) -> str:
        """Download a chart, so that the plan and the install use the same bytes."""
        directory = tempfile.mkdtemp(dir=self._downloads.name)
        source = [f"--repo={repository}"] if repository else []
        self._run(["pull", f"--version={version}", f"--destination={directory}", *source, "--", chart])
        return str(next(Path(directory).iterdir()))

    def chart_yaml(self, path: str) -> str:
        return self._run(["show", "chart", path])

    def dry_run(self, release: Address, path: str, values: Json, flags: Sequence[str]) -> str:
        """Return the manifest that `deploy` would apply, rendered against the cluster."""
        return str(self._json([*_upgrade(release, path), "--dry-run=server", *flags], values).get("manifest", ""))

    def template(self, release: Address, path: str, values: Json) -> str:
        """Return the manifest, rendered without the cluster."""
        return self._run(["template", *release.arguments, path, "--no-hooks"], values)

    def deploy(self, release: Address, path: str, values: Json, flags: Sequence[str]) -> None:
        self._run([*_upgrade(release, path), "--create-namespace", self._timeout(), *flags], values)

    def uninstall(self, release: Address, wait: bool) -> None:
        waiting = ["--wait" if self.major == 3 else "--wait=legacy"] if wait else []
        self._run(["uninstall", *release.arguments, "--ignore-not-found", self._timeout(), *waiting])

    def _timeout(self) -> str:
        return f"--timeout={max(1, int(self._deadline.remaining))}s"

    def _json(self, arguments: Sequence[str], values: Json | None = None) -> Any:
        try:
            return json.loads(self._run([*arguments, "--output=json"], values))
        except ValueError:
            raise FleetError(f"helm {arguments[0]} did not answer in JSON. Check that binary_path is Helm.") from None

    def _run(self, arguments: Sequence[str], values: Json | None = None) -> str:
        # Only we can enter the directory, so neither the token nor the values show in a process list.
        with tempfile.TemporaryDirectory(prefix="gpufleet-helm-") as directory:
            command = [self._program, *arguments]
            if values is not None:
                command.append(f"--values={_private_file(directory, 'values.json', values)}")
            environment = dict.fromkeys((*OVERRIDING_VARIABLES, "HELM_DEBUG"), "") | {
                "KUBECONFIG": _private_file(directory, "kubeconfig", self._kube.access.as_kubeconfig()),
                "KUBECACHEDIR": os.path.join(self._downloads.name, "discovery"),
                **self._kube.access.as_environment(),
            }
            try:
                outcome = programs.run(command, max(0.0, self._deadline.remaining) + GRACE_SECONDS, environment)
            except TimedOut:
                raise TimedOut(f"Timed out in helm {arguments[0]}. Run again, or raise wait_timeout.") from None
        if outcome.status:
            # Quote only standard error, because standard output may hold rendered Secrets.
            said = outcome.errors[max(0, outcome.errors.find("Error: ")) :].removeprefix("Error: ")
            raise HelmError(arguments[0], said)
        return outcome.output


def _upgrade(release: Address, path: str) -> list[str]:
    # Given empty values, Helm would otherwise keep the last revision's.
    return ["upgrade", "--install", "--reset-values", *release.arguments, path]


def _private_file(directory: str, name: str, content: Json) -> str:
    path = os.path.join(directory, name)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="utf-8") as file:
        # Helm reads it as YAML, which has no surrogate pairs.
        json.dump(content, file, ensure_ascii=False)
    return path
