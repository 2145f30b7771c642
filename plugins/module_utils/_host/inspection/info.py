"""Reads a host's GPUs, driver, toolkit and engines, and tests them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, some
from ..._core.values import Json
from ..._gpu import health
from ..._gpu.details import read_details
from ..._gpu.findings import REBOOT, Finding, grouped
from ..._gpu.report import parse_report
from ..driver.catalogue import TOOLKIT_PACKAGES
from ..driver.package_plan import common_version
from ..driver.spec import DriverSpec, ToolkitSpec, driver_packages
from ..packages import apt_files
from ..packages.manager import installed_packages, package_sources
from ..system import gpus, host
from ..system.engines import QUERY_SECONDS, version_of
from ..system.work import find_work
from ..toolkit import cdi, engines, rancher
from . import containers
from .readings import GpuLost, fabric_manager_problems, last_result, read_gpus, repair_status, with_kernel_log
from .validation import Expectation, HostFacts, engine_problems, find_problems, fingerprint_of, is_ready


@dataclass(frozen=True)
class Engines:
    """What each installed engine reports, and those whose configuration could be read."""

    described: Mapping[str, Json]
    readable: Mapping[str, engines.Engine]
    specifications: Mapping[str, bool]

    def is_ready(self, name: str) -> bool:
        return name in self.readable and is_ready(name, self.described[name], self.specifications)


def describe_host(options: Json, deadline: Deadline, check_mode: bool) -> Json:
    """Describe and test the host. A failure of nvidia-smi fails the task, or with `expect` is one of the problems."""
    expected = None if options["expect"] is None else Expectation.from_options(options["expect"])
    test = options["container_test"] and containers.ContainerTest.from_options(options["container_test"])
    rules, readings = health.Rules.from_options(options), health.Readings()
    report: Json = {}
    failure, lost = None, list[Json]()
    try:
        read = read_gpus(deadline)
        report, readings = parse_report(read.report) | {"details": read_details(read.report)}, read
    except FleetError as error:
        if expected is None:
            raise
        failure = str(error)
        finding = Finding("lost", True, "cannot reach a GPU", REBOOT, failure)
        lost = grouped([("The driver", finding)] * isinstance(error, GpuLost))
    readings = with_kernel_log(readings)
    verdict = health.judge(readings, rules)

    installed = installed_packages(QUERY_SECONDS)
    driver = driver_packages(installed)
    toolkit = {name: installed[name] for name in TOOLKIT_PACKAGES if name in installed}
    loaded = gpus.loaded_module()
    facts = HostFacts(
        report.get("gpus"),
        failure,
        report.get("driver_version") or (loaded.version if loaded else None),
        {name: package.version for name, package in driver.items()},
        common_version(toolkit.values()) if toolkit else _unpackaged_toolkit(deadline),
        {name: package.version for name, package in toolkit.items()},
    )
    found = _read_engines()
    cautions = verdict.messages("warn")
    if "xid" in verdict.unread:
        cautions.append("The kernel's log cannot be read, so Xid errors were not looked for. Run as root.")
    problems = []
    if expected:
        problems += find_problems(expected, facts) + engine_problems(expected, found.described, found.specifications)
        problems += verdict.messages("fail") + ([] if rules.ignores("fabric") else fabric_manager_problems())
    tested: list[Json] = []
    if test and facts.gpus and not problems and not check_mode:
        declared = expected.engines if expected else ()
        names = [name for name in declared or found.described if found.is_ready(name)]
        tested = _test_containers(test, found, names, facts.gpus, Deadline(test.timeout, deadline.progress))
        problems += [each["message"] for each in tested if each["outcome"] == "failed"]
        cautions += [each["message"] for each in tested if each["outcome"] == "skipped"]
    flavour, sources = loaded.flavour if loaded else None, _read_sources(facts, options["find_sources"])
    # k3s and RKE2 count only if declared, so that a baseline from a host that merely has one still matches.
    unasked = rancher.UNITS.keys() - set(expected.engines if expected else ())
    runtime = {
        name: {**engine, "ready": found.is_ready(name)}
        for name, engine in found.described.items()
        if name not in unasked
    }
    return {
        "gpus": facts.gpus and [gpu | judged for gpu, judged in zip(facts.gpus, verdict.gpus)],
        "details": report.get("details"),
        "driver_installed": bool(holds_a_driver(driver) or loaded or programs.find("nvidia-smi")),
        "driver_version": facts.driver_version,
        "cuda_version": report.get("cuda_version"),
        "toolkit_version": facts.toolkit_version,
        "packages": {**facts.driver_packages, **facts.toolkit_packages},
        "xids": None if readings.events is None else [event.describe() for event in readings.events],
        "health": verdict.findings + lost,
        "last_load_test": last_result(),
        **repair_status(rules),
        "unread_checks": verdict.unread,
        "containers": tested,
        "fingerprint": fingerprint_of(
            facts, host.read_platform(), flavour, sources, runtime, bool(found.specifications)
        ),
        "problems": problems,
        "cautions": cautions,
    }


def holds_a_driver(packages: Iterable[str]) -> bool:
    """Say whether these include a driver. Desktops and monitoring tools pull in two that are only numbered like one."""
    return any(not name.startswith(("libxnvctrl", "nvidia-settings")) for name in packages)


def _read_engines() -> Engines:
    described, readable = {}, {}
    for name in engines.installed():
        try:
            readable[name] = engines.read_engine(name)
            described[name] = {**engines.describe(readable[name]), "version": version_of(engines.PROGRAMS[name])}
        except FleetError as error:
            described[name] = {"error": str(error)}
    return Engines(described, readable, cdi.specifications(old_format=engines.needs_old_cdi(readable.values())))


def _test_containers(
    test: containers.ContainerTest, found: Engines, names: list[str], present: list[Json], deadline: Deadline
) -> list[Json]:
    results: list[Json] = []

    def record(engine: str | None, image: str | None, outcome: str, message: str | None = None) -> None:
        results.append({"engine": engine, "image": image, "outcome": outcome, "message": message})

    runners = [found.readable[name] for name in names if name in containers.RUNNERS]
    if not runners and (found.described or test.workload_image):
        reason = "none of Docker, podman and containerd is set up for GPUs. See nvidia_toolkit_engines."
        reason = f"{some(names)} has no command that runs one." if names else reason
        outcome = "failed" if test.workload_image else "skipped"
        record(None, test.workload_image or test.image, outcome, f"No container was tested: {reason}")
    for engine in runners:
        image = test.image
        try:
            if engine.name != "podman" and not engine.daemon.active:
                raise FleetError(f"The service {engine.name} is not running, so it cannot be tested. Start it.")
            containers.check_gpus_are_visible(test, engine, present, deadline)
            record(engine.name, image, "passed")
            if not test.workload_image or engine is not runners[0]:
                continue
            image = test.workload_image
            # The workload could take the memory that a job is about to need.
            if work := find_work(deadline):
                record(
                    engine.name, image, "skipped", f"The workload was not run, as the GPUs are in use: {some(work)}."
                )
            else:
                containers.run_workload(test, engine, deadline)
                record(engine.name, image, "passed")
        except FleetError as error:
            record(engine.name, image, "failed", str(error))
    return results


def _read_sources(facts: HostFacts, ask_manager: bool) -> dict[str, str | None]:
    sources: dict[str, str | None] = {}
    for subject, names in ((DriverSpec.name, facts.driver_packages), (ToolkitSpec.name, facts.toolkit_packages)):
        sources |= dict.fromkeys(names, apt_files.own_source(subject))
    # The package manager first reads all its lists, so it is asked only about what we did not install.
    if ask_manager and (foreign := [name for name, source in sources.items() if not source]):
        sources |= package_sources(foreign, QUERY_SECONDS)
    return sources


def _unpackaged_toolkit(deadline: Deadline) -> str | None:
    if not programs.find("nvidia-ctk"):
        return None
    match = re.search(r"version (\d\S*)", programs.run(["nvidia-ctk", "--version"], deadline.request_timeout).output)
    return match[1] if match else None
