"""The one way in which every provider sends a request that may cost money."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import ServiceError
from ansible_collections.gpufleet.core.plugins.module_utils._journal.entry import JournalEntry
from ansible_collections.gpufleet.core.plugins.module_utils._journal.send import made_nothing, send_once
from ansible_collections.gpufleet.core.plugins.module_utils._journal.stores.directory import DirectoryStore


@pytest.mark.parametrize(
    ("status", "certain"), [(400, True), (403, True), (408, False), (409, False), (500, False), (None, False)]
)
def test_only_a_plain_refusal_proves_that_nothing_was_made(status, certain):
    assert made_nothing(ServiceError("no", status)) is certain


@pytest.mark.parametrize(("answer", "outcome"), [("vm-1", ("vm-1", None)), (None, ("", "no reply"))])
def test_a_request_is_recorded_first_and_sent_once_whatever_comes_back(tmp_path, answer, outcome):
    events = []

    def send():
        events.append("sent")
        if answer is None:
            raise ServiceError("The connection broke.")
        return answer

    entry = JournalEntry(DirectoryStore(tmp_path), "record.json", Deadline(5))
    send_once(entry, "for a VM", send, lambda sent: events.append((sent.id, sent.error)))

    assert events == [("", None), "sent", outcome]
