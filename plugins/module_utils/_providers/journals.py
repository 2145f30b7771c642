"""Opens the journal: the one that is named, or else the cluster's own, or else this machine's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._core.deadline import Deadline
from .._core.environment import variable, with_fallbacks
from .._core.errors import FleetError
from .._core.values import Json
from .._journal.records import Journal
from .._journal.store import Store
from .._journal.stores.directory import DirectoryStore
from .aws.client import AWS_OPTIONS, Aws
from .stores import REMOTE_FORMS, default_directory, former_directories, open_store

if TYPE_CHECKING:
    from .._kube.access import Access


# The options of a task that a named journal's store may sign in with.
STORE_OPTIONS = AWS_OPTIONS


def journal_location(options: Json) -> str:
    """Return the journal that the user has named, if any."""
    return str(options.get("journal") or "").strip() or variable("GPUFLEET_JOURNAL")


def open_journal(
    options: Json, deadline: Deadline, cluster: Callable[[], Access] | None = None, session: Aws | None = None
) -> Journal:
    """Open the journal for a module's options. `cluster` leads to the cluster that the purchases are for."""

    def aws() -> Aws:
        # An AWS option that the caller does not have comes from its environment variable.
        given = with_fallbacks({name: options.get(name) for name in AWS_OPTIONS}, AWS_OPTIONS)
        return session or Aws(given, deadline)

    if location := journal_location(options):
        return _with_former(open_store(location, aws, deadline), location)
    cause = "no journal is named"
    if cluster:
        try:
            return cluster_journal(cluster(), deadline)
        except FleetError as error:
            # A cluster that has died must not make a bill endless, so all but a purchase goes on without it.
            cause += f" and the cluster cannot keep one ({str(error).rstrip('.')})"
    advice = (
        f"{cause}, so another operator or a CI job could buy it again. Set gpufleet_journal (journal on a module) to "
        f"a place that every operator uses: {REMOTE_FORMS}. If this machine is the only one, give a directory, "
        f"such as {default_directory()}."
    )
    return Journal(open_store(str(default_directory()), aws, deadline), why_private=advice)


def cluster_journal(access: Access, deadline: Deadline) -> Journal:
    from .._journal.stores.kubernetes import ClusterStore

    return _with_former(ClusterStore(access, deadline), "")


def _with_former(store: Store, location: str) -> Journal:
    former = {path.resolve(): DirectoryStore(path) for path in former_directories(location)}
    own = store.root.resolve() if isinstance(store, DirectoryStore) else None
    return Journal(store, tuple(each for path, each in former.items() if path != own))
