"""The GPU models, by memory and form, and how to tell one from any name for it. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._core.errors import FleetError, unknown_key

SXM, PCIE, NVL = "SXM", "PCIe", "NVL"


@dataclass(frozen=True)
class Gpu:
    """A kind of GPU. A memory or a form of None is unknown, or in a request does not matter."""

    model: str
    memory_gb: int | None = None
    form: str | None = None

    def covers(self, other: Gpu) -> bool:
        """Say whether the other is known to have all that this one states."""
        return (
            self.model == other.model and self.memory_gb in (None, other.memory_gb) and self.form in (None, other.form)
        )

    def __str__(self) -> str:
        return " ".join(filter(None, (self.model, f"{self.memory_gb}GB" if self.memory_gb else None, self.form)))


# Each variant, with the NVLinks that it has on a board. A card's depend on which bridges are fitted.
VARIANTS: dict[Gpu, int | None] = {
    **{Gpu("V100", memory, form): None for memory in (16, 32) for form in (SXM, PCIE)},
    **{Gpu("A100", memory, form): 12 if form == SXM else None for memory in (40, 80) for form in (SXM, PCIE)},
    Gpu("H100", 80, SXM): 18,
    Gpu("H100", 80, PCIE): None,
    Gpu("H100", 94, NVL): None,
    Gpu("H200", 141, SXM): 18,
    Gpu("H200", 141, NVL): None,
    Gpu("GH200", 96): None,
    Gpu("GH200", 144): None,
    Gpu("B200", 180, SXM): 18,
    Gpu("GB200", 186, SXM): 18,
    Gpu("B300", 288, SXM): 18,
    Gpu("GB300", 288, SXM): 18,
    **{Gpu(model, 16, PCIE): None for model in ("T4", "T4G")},
    **{Gpu(model, 24, PCIE): None for model in ("A10", "A10G", "A30", "L4")},
    **{Gpu(model, 48, PCIE): None for model in ("A40", "L40", "L40S", "A6000", "RTX 6000 Ada")},
    Gpu("RTX PRO 6000", 96, PCIE): None,
}
MODELS = tuple(dict.fromkeys(each.model for each in VARIANTS))
# The driver calls the H100 on a board "H100 80GB HBM3".
_FORMS = {r"sxm\d?|hbm3(?!e)": SXM, r"pci-?e": PCIE, r"nvl": NVL}
_MEMORY = r"(?<![\d.])(\d+) ?gi?b"
_WANTED = re.compile(r"(?:(\d+)\s*(?:[x\u00d7*]\s*|\s))?(.+?)(?:\s*(?::|\s[x\u00d7*])\s*(\d+))?", re.IGNORECASE)


@dataclass(frozen=True)
class WantedGpus:
    gpu: Gpu
    count: int

    @classmethod
    def parse(cls, text: str) -> WantedGpus:
        """Read `8 x H100`, `H100:8` or `H100`, which is one. A memory and a form may follow the model."""
        found = _WANTED.fullmatch(text.strip())
        if not found or (found[1] and found[3]) or not (count := int(found[1] or found[3] or 1)):
            raise FleetError(f"gpus has '{text}'. Write it like 8 x H100, or H100:8.")
        if not (gpu := _stated(found[2])):
            raise unknown_key(found[2].upper(), MODELS, "the GPU models")
        known = "|".join((_pattern(gpu.model), _MEMORY, *_FORMS, "nvidia|rtx|tesla"))
        if re.sub(rf"{known}|[\s_-]", "", found[2].lower()) or not any(map(gpu.covers, VARIANTS)):
            variants = ", ".join(str(each) for each in VARIANTS if each.model == gpu.model)
            raise FleetError(f"gpus has '{text}', which is no GPU that we know. That model comes as {variants}.")
        return cls(gpu, count)

    def __str__(self) -> str:
        return f"{self.count} x {self.gpu}"


def identify(name: str | None) -> Gpu | None:
    """Tell a GPU from the driver's or a provider's name for it. What only one variant can be is filled in."""
    if not (stated := _stated(name or "")):
        return None
    own = [each for each in VARIANTS if each.model == stated.model and stated.form in (None, each.form)]
    # Some state the memory that is left for programs.
    fitting = [each for each in own if abs((stated.memory_gb or 0) / (each.memory_gb or 1) - 1) < 0.08] or own
    memories, forms = {each.memory_gb for each in fitting}, {each.form for each in fitting}
    return Gpu(
        stated.model, memories.pop() if len(memories) == 1 else None, forms.pop() if len(forms) == 1 else stated.form
    )


def links_of(name: str | None) -> int | None:
    """Return the NVLinks of the GPU that the driver calls so, if it sits on a board with them."""
    gpu = identify(name)
    own = [each for each in VARIANTS if gpu and gpu.covers(each)]
    # The driver names an H200's form only if it is a card.
    return None if any(each.form == PCIE for each in own) else next(map(VARIANTS.get, own), None)


def _stated(name: str) -> Gpu | None:
    text = name.lower()
    model = next((each for each in MODELS if re.search(_pattern(each), text)), None)
    memory = re.search(_MEMORY, text)
    form = next((each for pattern, each in _FORMS.items() if re.search(pattern, text)), None)
    return Gpu(model, int(memory[1]) if memory else None, form) if model else None


def _pattern(model: str) -> str:
    return rf"(?<![a-z]){'[ _-]?'.join(model.lower().split())}(?![0-9a-z])"
