"""The parts of the summary that ends a run."""

import pytest
from ansible_collections.gpufleet.core.plugins.plugin_utils._output.summary import (
    attention_text,
    bill_text,
    changes_text,
    item,
)
from ansible_collections.gpufleet.core.plugins.plugin_utils._output.text import past


def line(hourly_cost, **fields):
    usual = {"host": "ml-east", "kind": "VM", "title": "a", "id": "1", "size": "", "address": "", "end_date": None}
    return usual | {"hourly_cost": hourly_cost, "leftover": False, "prepaid": False} | fields


@pytest.mark.parametrize(
    ("bill", "unread", "total"),
    [
        ([], [], "nothing by the hour"),
        ([line(2.0), line(1.0)], [], "3.00 USD an hour, 2,190 USD a month"),
        ([line(None)], [], "unknown"),
        ([], ["ml-west"], "unknown"),
        ([line(2.0), line(None)], [], "2.00 USD an hour, 1,460 USD a month, and more at an unknown price"),
    ],
)
def test_an_unknown_price_is_never_counted_as_zero(bill, unread, total):
    assert bill_text(bill, unread)[-1] == f"Cost now: {total}."


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ({"change": 1.0, "unpriced": []}, "3.00 USD an hour, 2,190 USD a month"),
        ({"change": -2.0, "unpriced": []}, "nothing by the hour"),
        ({"change": -2.0, "unpriced": ["a pool"]}, "unknown"),
    ],
)
def test_a_plan_says_what_the_fleet_will_cost(change, after):
    assert bill_text([line(2.0)], [], change)[-1] == f"Cost after this plan: {after}."


def test_the_bill_shows_addresses_and_ends_and_leaves_out_empty_columns():
    heading, row, _total = bill_text([line(2.0, address="me@203.0.113.7", end_date="2027-03-01T18:00:00Z")], [])

    assert heading.split("  ")[0] == "HOST"
    assert "SIZE" not in heading
    assert row.split() == ["ml-east", "VM", "a", "1", "2.00", "me@203.0.113.7", "2027-03-01T18:00:00Z"]


def test_hosts_that_had_the_same_done_to_them_share_a_line():
    steps = [{"host": host, "action": "pin", "target": "driver"} for host in ("b", "a")]

    assert changes_text(steps) == ["Changed:", "  [a, b] pinned driver"]
    assert changes_text([]) == ["Nothing changed."]


def test_one_command_serves_all_the_hosts_that_need_it():
    items = [item("b", "Busy.", "run"), item("a", "Busy.", "run"), item("", "Left over.", "audit")]

    assert attention_text("Title:", items) == [
        "Title:",
        "  [a, b] Busy.",
        "    run --limit a,b",
        "  Left over.",
        "    audit",
    ]


@pytest.mark.parametrize(
    ("action", "done"),
    [("create", "created"), ("buy", "bought"), ("apply", "applied"), ("stop", "stopped"), ("cordon", "cordoned")],
)
def test_a_real_run_speaks_in_the_past_tense(action, done):
    assert past(action) == done
