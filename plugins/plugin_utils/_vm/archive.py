"""Keeps the controller's copy of a VM's results, with its manifest."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...module_utils._core.environment import under_awx
from ...module_utils._core.errors import FleetError, some
from ...module_utils._core.files import write_json
from ...module_utils._core.values import Json
from ...module_utils._host.results.disk import copy_bytes, decoded, sha256_of

RESULTS_FORMAT = 1
# A parcel is staged on the VM and on the controller, so these bound the extra space and one module call's size.
PARCEL_BYTES = 256 << 20
PARCEL_PIECES = 2000
AWX_JOB_DIRECTORY = "/runner"


def parcels(files: Mapping[str, Json], limit: int = PARCEL_BYTES) -> Iterator[list[Json]]:
    """Cut the files into runs of pieces, so that many small files cost one transfer and a huge one several."""
    parcel: list[Json] = []
    room = limit
    for name, entry in files.items():
        offset = 0
        while True:
            length = min(room, entry["size"] - offset)
            parcel.append({"name": name, "offset": offset, "length": length})
            offset, room = offset + length, room - length
            if not room or len(parcel) == PARCEL_PIECES:
                yield parcel
                parcel, room = [], limit
            if offset == entry["size"]:
                break
    if parcel:
        yield parcel


class Archive:
    """One VM's directory: `files/` mirrors its paths, and `manifest.json` appears once all is verified."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest = directory / "manifest.json"

    def path_of(self, name: str) -> Path:
        """Return where a result is kept. The VM chooses the name, so one that leads elsewhere is refused."""
        root, *parts = decoded(name).split("/")
        if root or not parts or any(part in ("", ".", "..") or "\0" in part for part in parts):
            raise FleetError(f"The VM listed a result with the impossible name {name}. Inspect the VM.")
        return self.directory.joinpath("files", *parts)

    def require_lasting(self, environment: Mapping[str, str]) -> None:
        """Refuse a directory that would vanish with an AWX job's container."""
        if not under_awx(environment):
            return
        private = environment.get("AWX_PRIVATE_DATA_DIR", "").strip()
        directory = self.directory.resolve()
        mount = next(each for each in (directory, *directory.parents) if os.path.ismount(each))
        if mount == Path("/") or Path(private or AWX_JOB_DIRECTORY).resolve().is_relative_to(mount):
            raise FleetError(
                f"Under AWX the copy in {directory} would vanish with the job. "
                "Set gpu_vm_results_dir to a volume that is mounted into the job and outlives it."
            )

    def lacking(self, files: Mapping[str, Json]) -> dict[str, Json]:
        """Return the files of which there is no exact copy here."""
        return {name: entry for name, entry in files.items() if not self._holds(name, entry)}

    def begin(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._manifest.unlink(missing_ok=True)

    def unpack(self, parcel: Path, pieces: Sequence[Json]) -> None:
        with parcel.open("rb") as source:
            for piece in pieces:
                path = self.path_of(piece["name"])
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab" if piece["offset"] else "wb") as target:
                    copy_bytes(source, target, piece["length"])
                    target.flush()
                    # The original is about to be wiped.
                    os.fsync(target.fileno())

    def seal(self, listing: Json, copied: Mapping[str, Json]) -> None:
        if wrong := self.lacking(copied):
            raise FleetError(
                f"The copy of {some(wrong)} does not match the checksum taken on the VM. "
                "Stop what writes to it, then run again."
            )
        content = {"format_version": RESULTS_FORMAT, "files": listing["files"], "links": listing["links"]}
        write_json(self._manifest, content)

    def require_current(self, listing: Json) -> None:
        """Refuse if the VM has anything that it did not have when the copy was verified."""
        saved = json.loads(self._manifest.read_text())
        changed = [name for name, target in listing["links"].items() if saved["links"].get(name) != target]
        for name, entry in listing["files"].items():
            if any(saved["files"].get(name, {}).get(key) != entry[key] for key in ("size", "stamp")):
                changed.append(name)
        if changed:
            raise FleetError(f"{some(changed)} changed after the copy. Stop what writes there, then run again.")

    def _holds(self, name: str, entry: Json) -> bool:
        path = self.path_of(name)
        return path.is_file() and path.stat().st_size == entry["size"] and sha256_of(path) == entry["sha256"]
