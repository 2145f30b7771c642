"""Opens the journal for the modules that show and repair it."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.module import OWNER_OPTIONS
from ..._core.values import Json
from ..._journal.records import Journal
from ..._providers.clusters import CLUSTER_OPTIONS, connect, named_service
from ..._providers.journals import cluster_journal, journal_location, open_journal

JOURNAL_OPTIONS: Json = {"journal": OWNER_OPTIONS["journal"], **CLUSTER_OPTIONS}


def chosen_journal(options: Json, deadline: Deadline) -> Journal:
    """Open the named journal, or that of the named cluster. A cluster that is out of reach is an error here."""
    if journal_location(options) or not named_service(options):
        return open_journal(options, deadline)
    return cluster_journal(connect(options, deadline).access, deadline)
