"""One deadline for a whole task. All waiting and retrying goes through it."""

from __future__ import annotations

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from .errors import ServiceError, Throttled, TimedOut
from .progress import Progress

T = TypeVar("T")

TRIES = 4
LONGEST_PAUSE_SECONDS = 5.0


class Deadline:
    def __init__(self, seconds: float, progress: Progress | None = None) -> None:
        self.seconds = seconds
        self.progress = progress or Progress()
        self._started = time.monotonic()
        self._before_retry: Callable[[], None] | None = None

    @property
    def remaining(self) -> float:
        return self.seconds - (time.monotonic() - self._started)

    @property
    def request_timeout(self) -> float:
        """Return how long one request may take. The minimum lets clean-up run after the deadline."""
        return max(5.0, min(30.0, self.remaining))

    @contextlib.contextmanager
    def extended(self, seconds: float, afterwards: float) -> Iterator[None]:
        """Give a block that must not be cut off at least `seconds`, and leave at least `afterwards` once it ends."""
        declared = self.seconds
        self.seconds += max(0.0, seconds - self.remaining)
        try:
            yield
        finally:
            self.seconds = declared
            self.seconds += max(0, round(afterwards - self.remaining))

    @contextlib.contextmanager
    def before_retries(self, action: Callable[[], None] | None) -> Iterator[None]:
        outer, self._before_retry = self._before_retry, action
        try:
            yield
        finally:
            self._before_retry = outer

    def doing(self, activity: str) -> None:
        self.progress.activity = activity

    def pause(self, awaited: str, seconds: float | None = None) -> None:
        """Sleep a little while waiting for something, or fail and name it if no time is left."""
        self.doing(f"waiting for {awaited}")
        if self.remaining <= 0:
            raise TimedOut(
                # It may end in a service's own sentence.
                f"Timed out after {self.seconds:g} s waiting for {awaited.rstrip('.')}. "
                "Run again to carry on from here, or raise wait_timeout."
            )
        if seconds is None:
            # Poll quickly at first, then more slowly to spare the service.
            seconds = max(0.25, (self.seconds - self.remaining) / 10)
        time.sleep(max(0.0, min(seconds, LONGEST_PAUSE_SECONDS, self.remaining)))

    def retry(self, call: Callable[[], T], repeatable: bool = True) -> T:
        """Retry throttling until the deadline, and other transient faults a few times if that is safe."""
        attempts = itertools.count(1)
        while True:
            attempt = next(attempts)
            try:
                return call()
            except ServiceError as error:
                again = isinstance(error, Throttled) or (repeatable and error.transient and attempt < TRIES)
                if not again or self.remaining <= 0:
                    raise
                backoff = 0.2 * 2 ** min(attempt, 5) * random.uniform(0.5, 1)
                backoff += error.retry_after if isinstance(error, Throttled) else 0
                self.doing(f"retrying after: {error}")
                time.sleep(max(0.0, min(backoff, self.remaining)))
            if action := self._before_retry:
                # The action may retry calls of its own.
                with self.before_retries(None):
                    action()
