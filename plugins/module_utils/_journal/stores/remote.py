"""What the stores that use a vendor's client share: one way to retry, and one wording for errors."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from typing import TypeVar

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Throttled
from ..store import Store

T = TypeVar("T")

CONNECT_SECONDS = 5


def retrying(deadline: Deadline, send: Callable[[float], T], repeatable: bool = True) -> T:
    """Call `send` with a time-out, and retry. Vendors' retries are off: the journal reads back before it retries."""
    return deadline.retry(lambda: send(deadline.request_timeout), repeatable)


def failure(store: Store, status: int | None, code: str, advice: str) -> ServiceError:
    """Make the error for a failed request, without the vendor's own text, which can quote a signed URL or a header."""
    where = f"Cannot use the journal at {store.locate('')}"
    if status is None:
        return ServiceError(f"{where}: no answer ({code}). Check the network and the address.", transient=True)
    message = f"{where}: the answer was {status} {code}".rstrip()
    if status == 429 or code == "ServerBusy":
        return Throttled(f"{message}. Run again later.", status, code)
    if status >= 500 or status == 408:
        return ServiceError(f"{message}. Run again later.", status, code, transient=True)
    return ServiceError(f"{message}. {advice}", status, code)


def missing_library(store: str, package: str) -> FleetError:
    command = shlex.join([sys.executable, "-m", "pip", "install", package])
    return FleetError(f"A journal in {store} needs {package}. Install it: {command}")
