"""EKS for the controller: its variables, the role eks, and its part of the audit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from ....module_utils._core.errors import FleetError
from ....module_utils._core.options import about, validated
from ....module_utils._core.values import Json, dig, distinct, format_time, parse_time
from ....module_utils._journal.holdings import BLOCK, POOL, RESERVATION, Item
from ....module_utils._kube.nodes.karpenter import POOL_LABEL
from ....module_utils._kube.nodes.sharing import Sharing
from ....module_utils._providers.aws.blocks.spec import BLOCK_OPTIONS, BlockSpec
from ....module_utils._providers.aws.client import AWS_OPTIONS
from ....module_utils._providers.aws.karpenter.images import is_bottlerocket
from ....module_utils._providers.aws.karpenter.spec import (
    DEFAULT_RESERVED_TYPE,
    GENERAL,
    POOL_OPTIONS,
    WITH_RESERVATION,
    PoolSpec,
)
from ..._settings.entries import MOVED_FROM, entries_in, entry_spec
from ..._settings.reading import Settings
from ..._task.task import Task
from ..._terraform.findings import Finding, State
from ..base import ClusterProvider, StackNeeds, changed_in, former_names, one_line
from .audit import AuditedEks
from .guide import GUIDE_POOLS, by_pool_name, with_block_terms
from .terraform import find_pools

T = TypeVar("T")
POOL_SPEC, BLOCK_SPEC = entry_spec(POOL_OPTIONS), entry_spec(BLOCK_OPTIONS)


class EksProvider(ClusterProvider):
    name = role = "eks"
    title, group = "AWS EKS", "eks_clusters"
    connection_variables: ClassVar = {"region": "eks_region", "profile": "eks_profile"}
    scope_options = ("region", "aws_region")
    pool_keys = POOL_SPEC
    tested_pools_variable = "validate_cluster_node_pools"

    def written_pools(self, value: Settings) -> dict[str, Json]:
        return by_pool_name(entries_in("eks_node_pools", value("eks_node_pools"), POOL_SPEC, POOL_SPEC))

    def pools(self, value: Settings) -> dict[str, Json]:
        blocks = declared_blocks(value)
        return {name: with_block_terms(pool, blocks) for name, pool in super().pools(value).items()}

    def journals(self, value: Settings) -> tuple[str, ...]:
        own = (block.get("journal") for block in declared_blocks(value).values())
        return tuple(dict.fromkeys((*super().journals(value), *filter(None, own))))

    def check(self, value: Settings) -> None:
        specs = self._parsed(value, "eks_node_pools", self.pools(value), POOL_SPEC, PoolSpec.from_options)
        images = {is_bottlerocket(specs[name].ami_alias): name for name in self.gpu_pools(value)}
        if len(images) > 1 and value("gpu_stack_kind") not in (None, "none") and value("gpu_stack_platform") == "auto":
            raise FleetError(
                f"The pool {images[True]} brings its own device plugin, and {images[False]} needs the stack's. Set "
                f"gpu_stack_platform to al2023, and keep the stack off {images[True]}: the operator with the label "
                'nvidia.com/gpu.deploy.operands: "false", the plugin with gpu_stack_label_selector: amiFamily=al2023.'
            )
        self._parsed(value, "eks_capacity_blocks", declared_blocks(value), BLOCK_SPEC, BlockSpec.from_options)

    def stack_needs(self, value: Settings) -> dict[str, StackNeeds]:
        pools = {name: pool for name, pool in self.pools(value).items() if name in self.gpu_pools(value)}
        specs = self._parsed(value, "eks_node_pools", pools, POOL_SPEC, PoolSpec.from_options)
        return {
            name: StackNeeds(Sharing() if is_bottlerocket(spec.ami_alias) else spec.sharing, spec.taints)
            for name, spec in specs.items()
        }

    def items(self, value: Settings) -> Iterator[Item]:
        for name, written in self.written_pools(value).items():
            yield _pool_item(name, written, bool(written.get("allow_replace", value("eks_allow_replace"))))
        for name, block in declared_blocks(value).items():
            yield Item(
                BLOCK,
                name,
                former_names(block.get(MOVED_FROM)),
                buys=BLOCK,
                hardware=(block.get("instance_type", ""),),
                rebuys=block.get("allow_replace", False),
                extend_to=format_time(parse_time(block["extend_to"], "extend_to")) if "extend_to" in block else "",
            )

    def converge(self, task: Task) -> list[str]:
        value, pools = task.value, self.pools(task.value)
        results = self._converge_pools(task, pools)
        changed = changed_in(results)
        # After the pools, so that nothing is bought for one that could not use it.
        for name, block in declared_blocks(value).items() if self.is_present(value) else ():
            users = [key for key, pool in pools.items() if dig(pool, "reservation", "capacity_block") == name]
            zones: list[str] = next((results[key]["zones"] for key in reversed(users) if results[key]["zones"]), [])
            if not self._buy_block(task, name, {"availability_zones": zones} | block) or not users:
                continue
            if task.check_mode:
                task.say(f"would update the classes of {', '.join(users)} to select the block [deferred]")
            else:
                changed += changed_in(self._converge_pools(task, {key: pools[key] for key in users}))
        if self.purges(value):
            options = {"cluster": self.cluster_name(value), "fleet": self.fleet(value)}
            owned = task.on_controller("karpenter_node_pool_info", self.pool_connection(value) | options)
            undeclared = sorted({*(pool["name"] for pool in owned["pools"]), *owned["missing_pools"]} - set(pools))
            changed += changed_in(self._converge_pools(task, {name: {"state": "absent"} for name in undeclared}))
        return list(dict.fromkeys(changed))

    def gpu_pools(self, value: Settings) -> list[str]:
        return [name for name, pool in self.present_pools(value).items() if pool.get("strategy") != GENERAL]

    def test_options(self, value: Settings, pool: str, is_only_planned: bool) -> Json:
        return {"node_pool": pool, "overflow": value("validate_cluster_overflow")}

    def pool_selector(self, pool: str) -> str:
        return f"{POOL_LABEL}={pool}"

    def from_terraform(self, state: State) -> Iterator[Finding]:
        return find_pools(state)

    def audit_readings(self, task: Task) -> Json:
        value, account = task.value, self.account_connection(task.value, AWS_OPTIONS)
        pools = task.read(
            "karpenter_node_pool_info", self.pool_connection(value) | {"cluster": self.cluster_name(value)}
        )
        reservations = task.read("ec2_capacity_reservation_info", account)
        claims = (claim for pool in pools.get("pools", ()) for claim in pool["node_claims"])
        types = distinct(each["instance_type"] for each in (*claims, *reservations.get("reservations", ())))
        prices = task.read("ec2_price_info", account | {"instance_types": list(types)})
        return {"karpenter": pools, "reservations": reservations, "prices": prices}

    def audited(self, value: Settings, **common: Any) -> AuditedEks:
        given = self.connection(value)
        prices = {name: dig(pool, "reservation", "hourly_price") for name, pool in self.pools(value).items()}
        regions = (
            *map(given.get, ("aws_region", "region")),
            *map(os.environ.get, ("AWS_REGION", "AWS_DEFAULT_REGION")),
        )
        return AuditedEks(
            **common,
            pools=frozenset(self.present_pools(value)),
            blocks=frozenset(declared_blocks(value)),
            pool_prices={name: float(price) for name, price in prices.items() if price},
            region=one_line(*regions),
            profile=one_line(*map(given.get, ("aws_profile", "profile"))),
        )

    def _parsed(
        self, value: Settings, variable: str, declared: Json, spec: Json, parse: Callable[[Json], T]
    ) -> dict[str, T]:
        found = {}
        for name, entry in declared.items():
            checked = validated(spec, entry, f"{variable}.{name}")
            with about(f"In {variable}.{name}"):
                found[name] = parse(checked | self.identity(value) | {"name": name})
        return found

    def _converge_pools(self, task: Task, pools: Json) -> dict[str, Json]:
        shared = ("journal", "when_busy", "allow_replace", "wait_timeout")
        # The GPU stack comes after the capacity, so its device plugin cannot be there yet.
        plugin = {"check_device_plugin": task.value("gpu_stack_kind") in (None, "none")}
        options = (
            plugin | self.pool_options(task.value, pool, *shared) | {"name": name} for name, pool in pools.items()
        )
        return dict(zip(pools, task.each_on_controller("karpenter_node_pool", options)))

    def _buy_block(self, task: Task, name: str, block: Json) -> bool:
        # Consent for the whole fleet never buys a second block. Only the block's own allow_replace does.
        value = task.value
        options = {"journal": value("eks_journal"), "wait_timeout": value("eks_wait_timeout"), **block, "name": name}
        options |= self.account_connection(value, AWS_OPTIONS) | self.identity(value)
        return bool(task.on_controller("ec2_capacity_block", options)["changed"])


def declared_blocks(value: Settings) -> dict[str, Json]:
    return entries_in("eks_capacity_blocks", value("eks_capacity_blocks"), BLOCK_SPEC, BLOCK_SPEC)


def _pool_item(name: str, written: Json, rebuys: bool) -> Item:
    pool = validated(POOL_SPEC, written, f"eks_node_pools.{name}")
    reservation: Json = pool["reservation"] or {}
    is_present = pool["state"] == "present"
    reserves = is_present and (pool["strategy"] in WITH_RESERVATION if pool["strategy"] else bool(reservation))
    borrows = reservation.get("id") or reservation.get("capacity_block")
    # A key of the EKS guide stands for a pool of another name.
    former = former_names(pool[MOVED_FROM]) + former_names(GUIDE_POOLS.get(pool[MOVED_FROM], ("",))[0])
    return Item(
        POOL,
        name,
        former,
        is_present,
        buys=RESERVATION if reserves and not borrows else "",
        hardware=tuple(reservation.get("instance_types") or [DEFAULT_RESERVED_TYPE]),
        rebuys=rebuys,
        id=reservation.get("id") or "",
        block=(reservation.get("capacity_block") or "") if reserves else "",
        hourly_price=reservation.get("hourly_price"),
    )
