"""Judges the NVLinks that `nvidia-smi nvlink --status` lists, against the model and the GPU's siblings. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .findings import NONE, RESET, Finding
from .models import links_of

# A machine with this many has the whole board, and so its links. Part of a board may come with none.
WHOLE_BOARD = 8


def read_active_links(status: str) -> dict[int, int]:
    """Count each GPU's active links, by its index. A GPU of which nothing is said is left out."""
    parts = re.split(r"^GPU (\d+):.*$", status, flags=re.MULTILINE)
    return {
        int(index): len(re.findall(r"Link \d+: [\d.]+ GB/s", text))
        for index, text in zip(parts[1::2], parts[2::2])
        if re.search(r"Link \d+:|links are inactive", text, re.IGNORECASE)
    }


def judge_links(models: Sequence[str | None], active: dict[int, int]) -> Iterator[tuple[int, Finding]]:
    for index, count in active.items():
        model = models[index] if index < len(models) else None
        if not (full := links_of(model)):
            continue
        best = max(other for number, other in active.items() if number < len(models) and models[number] == model)
        evidence = f"{count} active links, of {full} on this model and {best} on its best sibling"
        if count < best or (count < full and len(models) >= WHOLE_BOARD):
            yield index, Finding("nvlink", True, f"has {count} of {max(best, full)} NVLinks up", RESET, evidence)
        elif count < full:
            advice = "That is usual in a VM that has part of a board."
            yield index, Finding("nvlink", False, f"has {count} of {full} NVLinks up", NONE, evidence, advice)
