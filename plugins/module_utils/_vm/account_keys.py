"""For clouds that keep SSH keys in the account, and have no call that names the account."""

from __future__ import annotations

from abc import abstractmethod

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .cloud import Cloud, Hardware, preparing
from .label import digest

KEY_PREFIX = "gpufleet-"


class KeyKeepingCloud(Cloud):
    """The id of our key in the account tells that account from any other."""

    names_account = False

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._known_keys: dict[str, str] = {}

    @abstractmethod
    def keys(self) -> dict[str, str]:
        """Map each key's id to its name."""

    @abstractmethod
    def add_key(self, name: str, public_key: str) -> str:
        """Send one request, and return the id."""

    def account(self) -> str:
        # A digest of the credentials would change with each operator and each rotation.
        return "default"

    def proof_of_account(self, hardware: Hardware, public_key: str) -> str:
        """Find our copy of the key in the account, or add one. Looking first makes that safe to repeat."""
        name = key_name(public_key)

        def own(keys: dict[str, str]) -> str | None:
            return min((key_id for key_id, each in keys.items() if each == name), default=None)

        with preparing(hardware):
            key_id = own(self._known_keys) or self._deadline.retry(
                lambda: own(self.keys()) or self.add_key(name, public_key)
            )
        self._known_keys[key_id] = name
        return key_id

    def confirm_account(self, account: str, proof: str) -> None:
        if proof not in self._known_keys:
            self._known_keys |= self.keys()
        if proof not in self._known_keys:
            raise FleetError(
                f"The journal says that a VM may be billing on {self.provider}, and this account has neither that VM "
                f"nor the SSH key {proof} that it was made with. Use that account's credentials. "
                "If the VM has gone, settle its record with journal_entry."
            )


def key_name(public_key: str) -> str:
    return KEY_PREFIX + digest(public_key.split()[1], 16)
