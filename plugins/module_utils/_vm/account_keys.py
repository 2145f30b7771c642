"""For clouds that keep SSH keys in the account, and have no call that names the account."""

from __future__ import annotations

from abc import abstractmethod

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .cloud import Cloud
from .label import digest

KEY_PREFIX = "gpufleet-"


class KeyKeepingCloud(Cloud):
    _deadline: Deadline

    @abstractmethod
    def keys(self) -> dict[str, str]:
        """Map each key's name to what a create calls it by."""

    @abstractmethod
    def add_key(self, name: str, public_key: str) -> str:
        """Send one request, and return what a create calls the key by."""

    def account(self) -> str:
        # A digest of the credentials would change with each operator and each rotation.
        return "default"

    def confirm_absence(self, vm_id: str) -> None:
        if not any(name.startswith(KEY_PREFIX) for name in self.keys()):
            raise FleetError(
                f"The journal has the VM {vm_id} on {self.provider}, and this account has neither that nor the SSH key "
                "that it was made with. Use that account's credentials. If it has gone, settle it with journal_entry."
            )

    def key_for(self, public_key: str) -> str:
        """Find our copy of a key in the account, or add one. Looking first makes that safe to repeat."""
        name = KEY_PREFIX + digest(public_key.split()[1], 16)
        return self._deadline.retry(lambda: self.keys().get(name) or self.add_key(name, public_key))
