"""The search for Capacity Blocks, when EC2 keeps refusing it."""

import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError, ServiceError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.search import find_offerings
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.spec import Search


class RefusingEc2:
    def block_offerings(self, *_search):
        raise ServiceError("The limit is exceeded.", 400, "CapacityBlockDescribeLimitExceeded")


def test_a_search_over_the_limit_is_tried_a_few_times_slowly_and_names_both_causes(monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)

    with pytest.raises(FleetError, match=r"searched too often.*quota of blocks"):
        find_offerings(Search("p5.48xlarge", 1, 24, (), None, None), RefusingEc2(), Deadline(1200))

    assert pauses == [5, 5]
