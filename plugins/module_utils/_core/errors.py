"""The errors that reach a user, and the ones that the runner handles."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class FleetError(Exception):
    """An error that ends the task. Its message names the cause and the next step, and is all that the user sees."""


class ServiceError(FleetError):
    """An outside service answered with an error, or did not answer (`status` is None)."""

    def __init__(self, message: str, status: int | None = None, code: str = "", transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.transient = transient


class Throttled(ServiceError):
    """The service turned the request away unread, so any request may be sent again."""

    # For how many seconds the service asks to be left alone.
    retry_after = 0

    def __init__(self, message: str, status: int | None = None, code: str = "") -> None:
        super().__init__(message, status, code, transient=True)


class Unreachable(ServiceError):
    """The service did not answer at all."""

    def __init__(self, message: str) -> None:
        super().__init__(message, transient=True)


class NotAllowed(FleetError):
    """A step needs something that the user has not given. `needs` lists those options, or is ["approval"]."""

    def __init__(self, message: str, needs: Iterable[str]) -> None:
        super().__init__(message)
        self.needs = list(dict.fromkeys(needs))

    @property
    def refused(self) -> str:
        """Name the kind of refusal, as a module's result does: approval, consent or busy."""
        return "approval" if "approval" in self.needs else "busy" if self.needs == ["when_busy"] else "consent"


class TimedOut(FleetError):
    """The task's deadline passed."""


class Replan(Exception):
    """A signal that a step changed nothing, so plan again: at once, or after a pause if something is `awaited`."""

    def __init__(self, awaited: str = "") -> None:
        super().__init__(awaited)
        self.awaited = awaited


def some(names: Iterable[str], limit: int = 10) -> str:
    """Join names for a message, without letting a large fleet flood it."""
    items = list(names)
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def unknown_key(key: str, known: Iterable[str], place: str) -> FleetError:
    """Make the error for a key that is not one of the known ones."""
    choices = sorted(known)
    nearest = get_close_matches(key, choices, n=1, cutoff=0.65)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"The valid keys are {', '.join(choices)}."
    return FleetError(f"Unknown key '{key}' in {place}. {hint}")


def cause_of(error: BaseException | None, *kinds: type[BaseException]) -> BaseException | None:
    """Find the first exception of one of these kinds among an error and those that led to it."""
    while error and not isinstance(error, kinds):
        error = error.__cause__ or error.__context__
    return error
