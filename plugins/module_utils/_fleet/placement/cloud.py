"""Several clouds as one, so that a request has one record and one lease wherever it ends up."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError
from ..._core.module import STATE_OPTION
from ..._core.values import Json
from ..._journal.ledger import Attempt
from ..._vm.cloud import PLACED, Cloud, Hardware, IsWanted, Offer, State, Vm
from ..providers import CLOUDS
from .sellers import SELLER_OPTIONS, ask_at_once, given_options, listed_providers, options_of

T = TypeVar("T")

# While a VM boots at one provider, the others are asked no more often than this.
LISTING_SECONDS = 30.0


class Placement(Cloud):
    """A provider that does not answer is left out, unless a request of ours is open there."""

    provider = PLACED
    user = ""
    connection_options = SELLER_OPTIONS
    vm_options = STATE_OPTION

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._selling, given = listed_providers(options), given_options(options)
        fleet = {"fleet": options.get("fleet")}
        self._options = {name: options_of(name, given.get(name, {})) | fleet for name in CLOUDS}
        self._deadline = deadline
        self._clouds: dict[str, Cloud] = {}
        # As PROVIDER:ACCOUNT, which is how the record names the place of each request.
        self._accounts: dict[str, str] = {}
        self._errors: dict[str, FleetError] = {}
        self._involved: set[str] = set()
        self._listings: dict[str, tuple[float, list[Vm]]] = {}
        self._provider_of: dict[str, str] = {}

    def account(self) -> str:
        return "the account of whichever provider sells it"

    def account_for(self, hardware: Hardware) -> str:
        return self._accounts.get(hardware.provider, "")

    def other_accounts(self) -> frozenset[str]:
        return frozenset(account for name, account in self._accounts.items() if name not in self._errors)

    def unanswered(self) -> dict[str, str]:
        return {name: str(error) for name, error in self._errors.items()}

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        return self._gather(lambda cloud: cloud.offers(is_wanted))

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        return self._gather(lambda cloud: cloud.prices(is_wanted))

    def _gather(self, read: Callable[[Cloud], list[Offer]]) -> list[Offer]:
        self._errors.clear()
        found = self._ask(dict.fromkeys((*self._selling, *self._involved)), read, self._involved)
        return [
            replace(
                offer,
                hardware=self._placed(name, offer.hardware),
                obstacle=offer.obstacle or self._why_not(name, offer),
            )
            for name, offers in found.items()
            for offer in offers
        ]

    def listing(self) -> list[Vm]:
        names = [name for name in dict.fromkeys((*self._selling, *self._involved)) if name not in self._errors]
        stale = time.monotonic() - LISTING_SECONDS
        self._list(
            [
                name
                for name in names
                if name in self._involved or name not in self._listings or self._listings[name][0] < stale
            ]
        )
        if not (answering := [name for name in names if name not in self._errors]):
            causes = " ".join(f"{name}: {error}" for name, error in self._errors.items())
            raise ServiceError(
                f"No provider answers. {causes}",
                transient=any(getattr(e, "transient", False) for e in self._errors.values()),
            )
        return [vm for name in answering for vm in self._listings[name][1]]

    def recall(self, attempts: Sequence[Attempt]) -> list[Vm]:
        by_provider: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            name = attempt.account.partition(":")[0]
            self._provider_of |= {attempt.id: name} if attempt.id else {}
            if attempt.open:
                by_provider.setdefault(name, []).append(attempt)
        if unknown := set(by_provider) - set(CLOUDS):
            raise FleetError(f"The journal has a VM on {min(unknown)}, which this release does not know. Upgrade it.")
        new = set(by_provider) - self._involved
        self._involved |= new
        self._list(new)
        recalled = [self._own(name, vm) for name, own in by_provider.items() for vm in self._clouds[name].recall(own)]
        return [*(vm for name in new for vm in self._listings[name][1]), *recalled]

    def find(self, vm_id: str) -> Vm | None:
        name = self._provider_of[vm_id]
        vm = self._clouds[name].find(vm_id)
        return self._own(name, vm) if vm else None

    def proof_of_account(self, hardware: Hardware, public_key: str) -> str:
        return self._clouds[hardware.provider].proof_of_account(hardware, public_key)

    def confirm_account(self, account: str, proof: str) -> None:
        self._clouds[account.partition(":")[0]].confirm_account(account, proof)

    def renames(self, vms: Collection[Vm]) -> bool:
        live = [vm for vm in vms if vm.state is not State.TERMINATED]
        return bool(live) and all(CLOUDS[vm.hardware.provider].can_rename for vm in live)

    def rename(self, vm_id: str, label: str) -> None:
        self._clouds[self._provider_of[vm_id]].rename(vm_id, label)

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        return self._clouds[hardware.provider].create(label, replace(hardware, provider=""), public_key)

    def terminate(self, vm_id: str) -> None:
        self._clouds[self._provider_of[vm_id]].terminate(vm_id)

    def set_power(self, vm_id: str, running: bool) -> None:
        self._clouds[self._provider_of[vm_id]].set_power(vm_id, running)

    def _ask(self, names: Collection[str], read: Callable[[Cloud], T], needed: Collection[str] = ()) -> dict[str, T]:
        def ask(name: str) -> T:
            if name not in self._accounts:
                self._clouds[name] = cloud = CLOUDS[name](self._options[name], self._deadline)
                self._accounts[name] = f"{name}:{cloud.account()}"
            return read(self._clouds[name])

        answers = {}
        for name, answer in ask_at_once({name: partial(ask, name) for name in names}, needed).items():
            if isinstance(answer, FleetError) and name in needed:
                raise answer
            if isinstance(answer, FleetError):
                self._errors[name] = answer
            else:
                answers[name] = answer
                self._errors.pop(name, None)
        return answers

    def _list(self, names: Collection[str]) -> None:
        for name, vms in self._ask(names, lambda cloud: cloud.listing(), self._involved).items():
            self._listings[name] = time.monotonic(), [self._own(name, vm) for vm in vms]

    def _own(self, name: str, vm: Vm) -> Vm:
        self._provider_of[vm.id] = name
        return replace(vm, hardware=self._placed(name, vm.hardware), user=CLOUDS[name].user)

    def _placed(self, name: str, hardware: Hardware) -> Hardware:
        return replace(hardware, provider=name, country=hardware.country or self._options[name]["country"])

    def _why_not(self, name: str, offer: Offer) -> str:
        if name not in self._selling:
            return "its provider is no longer listed"
        location = self._options[name].get("location")
        return "" if location in (None, offer.hardware.location) else f"its provider's location is set to {location}"
