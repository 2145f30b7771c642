"""How a running job is named in refusals and plans."""

from __future__ import annotations

from collections.abc import Collection, Iterable


class Job(str):
    """A job's description, with an `id` that stays the same as it ages and that no later job shares."""

    id: str

    def __new__(cls, description: str, job_id: str = "") -> Job:
        job = super().__new__(cls, description)
        job.id = job_id or description
        return job


def job(description: str, job_id: str) -> Job:
    return Job(f"{description} [id {job_id}]", job_id)


def job_ids(jobs: Iterable[str]) -> list[str]:
    """List the ids that an approval compares. A note that work may be running has none, so its text is used."""
    return [each.id if isinstance(each, Job) else each for each in jobs]


def unnamed(jobs: Iterable[str], ids: Iterable[str], approved_ids: Collection[str]) -> list[str]:
    """Return the jobs whose ids are not among the approved ones."""
    return [each for each, job_id in zip(jobs, ids) if job_id not in approved_ids]
