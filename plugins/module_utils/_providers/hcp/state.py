"""The journal as a Terraform state with one output and no resources. docs/journal.md describes the format. Pure."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..._core.errors import FleetError
from ..._journal.store import Stored

FORMAT = 1
OUTPUT = "gpufleet_journal"
OWN_WORKSPACE = "Give the journal a new workspace of its own, with local execution."


@dataclass(frozen=True)
class State:
    lineage: str
    # 0 for a workspace that has no state yet.
    serial: int = 0
    # New with each write, since the service may take equal bytes at one serial for a harmless repeat.
    nonce: str = ""
    records: Mapping[str, Stored] = field(default_factory=dict)

    @classmethod
    def empty(cls, workspace_id: str) -> State:
        """Make the state of a new journal. All runs pick one lineage, so the serial decides the first race too."""
        return cls(str(uuid.uuid5(uuid.NAMESPACE_URL, f"gpufleet.core/{workspace_id}")))

    def at(self, serial: int) -> State:
        return replace(self, serial=serial, nonce=uuid.uuid4().hex)

    def with_record(self, key: str, record: Stored) -> State:
        return replace(self.at(self.serial + 1), records={**self.records, key: record})

    def encode(self) -> bytes:
        records = {
            key: {"version": each.version, "data": each.data.decode(errors="surrogateescape")}
            for key, each in self.records.items()
        }
        value = json.dumps({"format": FORMAT, "nonce": self.nonce, "records": records}, sort_keys=True)
        document = {
            "version": 4,
            "terraform_version": "1.0.0",
            "serial": self.serial,
            "lineage": self.lineage,
            "outputs": {OUTPUT: {"value": value, "type": "string", "sensitive": True}},
            "resources": [],
        }
        return json.dumps(document).encode()


def decode(data: bytes, location: str) -> State:
    """Read a state, and refuse any that holds what our next write would drop. Errors never quote it."""
    try:
        document = json.loads(data)
        if document.get("resources"):
            raise manages_resources(location)
        if document.get("version") != 4 or set(document.get("outputs") or ()) != {OUTPUT}:
            raise FleetError(
                f"The state at {location} is not a journal's, and was left as it is. {OWN_WORKSPACE} "
                "If Terraform has overwritten a journal here, roll the workspace back to the state before."
            )
        journal = json.loads(document["outputs"][OUTPUT]["value"])
        if journal["format"] > FORMAT:
            raise FleetError(
                f"The journal at {location} has format {journal['format']}, which a newer gpufleet.core wrote. "
                "Upgrade the collection."
            )
        records = {
            key: Stored(each["data"].encode(errors="surrogateescape"), each["version"])
            for key, each in journal["records"].items()
        }
        state = State(document["lineage"], document["serial"], journal["nonce"], records)
        texts = (state.lineage, state.nonce, *(each.version for each in records.values()))
        if (
            journal["format"] == FORMAT
            and isinstance(state.serial, int)
            and all(isinstance(t, str) and t for t in texts)
        ):
            return state
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise FleetError(
        f"The state at {location} is damaged, and was left as it is. Roll the workspace back to its last sound state."
    )


def manages_resources(location: str) -> FleetError:
    return FleetError(
        f"The workspace at {location} manages resources, which a journal would make Terraform forget. "
        f"It was left as it is. {OWN_WORKSPACE}"
    )
