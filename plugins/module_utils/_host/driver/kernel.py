"""One kernel release: its packages, the modules that fit it, and when it takes a reboot. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..._core.errors import some
from ..._core.values import version_order
from ..system.gpus import KernelModule
from .catalogue import Family

# Packages of which one is needed, the most wanted first.
Choice = tuple[str, ...]
RELEASE_SUFFIX = re.compile(r"-(\d+\.\d+\.\d+.*)")


@dataclass(frozen=True)
class Kernel:
    # As uname prints it.
    release: str
    family: Family

    @property
    def required(self) -> list[Choice]:
        """List the packages that the kernel needs: its image and its headers."""
        return self._required_for(self._packaged_release)

    @property
    def optional(self) -> tuple[str, ...]:
        return tuple(self._named(each, self._packaged_release) for each in self.family.kernel.optional)

    def holds(self, name: str) -> bool:
        """Say whether the package is held while this kernel is pinned."""
        followers = self.family.kernel.followers.replace("{kernel}", re.escape(self._packaged_release))
        return any(name in choice for choice in self.required) or bool(re.fullmatch(followers, name))

    def others_in(self, names: Iterable[str]) -> list[str]:
        """List the other releases that these packages belong to."""
        kernels = (name for name in names if any(map(name.startswith, self._prefixes)))
        return sorted(_releases_in(kernels) - {self._packaged_release}, key=version_order)

    def newer_in(self, names: Iterable[str]) -> list[str]:
        return [release for release in self.others_in(names) if _build_order(release) > _build_order(self.release)]

    def takes_module_for(self, release: str) -> bool:
        """Say whether a prebuilt module fits. EL links it into later kernels of its minor release, like 5.14.0-503."""
        ours, theirs = _build_order(self.release), _build_order(release)
        return ours[:4] == theirs[:4] and ours >= theirs

    def namesake(self, name: str) -> str:
        """Return the name that another release's package has in this release."""
        return RELEASE_SUFFIX.sub(f"-{self._packaged_release}", name)

    def carried_over(self, installed: Collection[str]) -> tuple[str, ...]:
        """List the module packages that the host's other kernels have, while this one is still to be installed."""
        if all(any(name in installed for name in choice) for choice in self.required):
            return ()
        return tuple(sorted(filter(self.holds, {self.namesake(name) for name in installed if "-modules" in name})))

    def explain_missing(self, choice: Choice, available: Iterable[str]) -> str:
        names = set(available)
        whole = [each for each in _releases_in(names) if all(map(names.intersection, self._required_for(each)))]
        # The host's own kind comes first, such as cloud-amd64, since a long list is cut.
        kind = re.sub(r"[\d.]", "", self.release)
        whole.sort(key=lambda each: (re.sub(r"[\d.]", "", each) == kind, version_order(each)), reverse=True)
        advice = (
            f"Set kernel to one of {some(whole)}." if whole else "Check that the distribution's repositories answer."
        )
        return f"No repository of this host offers {choice[0]}, so the kernel {self.release} cannot be pinned. {advice}"

    @property
    def _packaged_release(self) -> str:
        return self.release.lower() if self.family.package_format == "deb" else self.release.removesuffix("+64k")

    @property
    def _prefixes(self) -> list[str]:
        return [pattern.rstrip("*") for pattern in self.family.kernel.patterns]

    def _required_for(self, release: str) -> list[Choice]:
        return [tuple(self._named(each, release).split("|")) for each in self.family.kernel.required]

    def _named(self, template: str, release: str) -> str:
        series = ".".join(release.split(".")[:2])
        return template.format(kernel=release, series=series, variant="-64k" if self.release.endswith("+64k") else "")


def reboot_reason(
    loaded: KernelModule | None, is_wanted: bool, running_kernel: str, kernel: str, nouveau_loaded: bool
) -> str | None:
    """Say why only a reboot can bring up `kernel` with its driver, or return None. `is_wanted` refers to `loaded`."""
    if loaded and not is_wanted:
        return f"the {loaded.flavour} module {loaded.version} is still loaded"
    if running_kernel != kernel:
        return f"the kernel {running_kernel} is running, not {kernel}"
    return "nouveau holds the GPUs" if nouveau_loaded and not loaded else None


def _build_order(release: str) -> list[int]:
    return version_order(release.partition(".el")[0])


def _releases_in(names: Iterable[str]) -> set[str]:
    return {found[1] for name in names if (found := RELEASE_SUFFIX.search(name))}
