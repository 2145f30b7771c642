"""A Capacity Block's plan after a purchase that got no answer."""

from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._journal.ledger import Attempt, Ledger, Status
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.plan import BlockWorld, plan_block
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.spec import BLOCK_OPTIONS, BlockSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.ec2 import BlockOffering
from driver import validated

DECLARED = {"fleet": "research", "name": "gpu", "instance_type": "p5.48xlarge", "duration_hours": 24}
OFFERING = BlockOffering(
    "cb-1", "p5.48xlarge", 1, "us-east-2a", "2030-01-01T11:30:00Z", "2030-01-02T11:30:00Z", 1800.0, "USD"
)


def test_clearing_an_uncertain_purchase_lists_the_purchase_that_follows():
    spec = BlockSpec.from_options(validated(BLOCK_OPTIONS, DECLARED | {"max_upfront_fee": 2000, "not_bought": "abc"}))
    unanswered = Attempt("abc", "ours", {"id": "cb-0"}, Status.SENT, sent_at=0.0)
    world = BlockWorld(Ledger("ours", 100.0, 30.0, (unanswered,)), {}, (OFFERING,))

    steps = steps_in(plan_block(spec, world))

    assert [(step.action, step.impact) for step in steps] == [("clear", ()), ("buy", ("billable",))]
