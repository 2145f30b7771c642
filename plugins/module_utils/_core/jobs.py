"""How a running job is named in refusals and plans. Pure.

People read the description. An approval compares only the id, which a later job of the same name does not share and
which stays the same as the job ages.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_ID = re.compile(r" \[id ([\w.:-]+)\]$")


def job(description: str, job_id: str) -> str:
    return f"{description} [id {job_id}]"


def identity(text: str) -> str:
    """Return a job's id. A doubt about whether work runs has none, and is compared whole."""
    found = _ID.search(text)
    return found[1] if found else text


def distinct_jobs(jobs: Iterable[str]) -> list[str]:
    return list({identity(each): each for each in jobs}.values())


def unnamed(jobs: Iterable[str], approved: Iterable[str]) -> list[str]:
    """Return the jobs that are not among the approved ones."""
    named = set(map(identity, approved))
    return [each for each in jobs if identity(each) not in named]
