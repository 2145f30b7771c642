"""Runs awx/import.yml's templates on AWX's engine, ansible-runner, and prepares each job as AWX 24.6 does."""

from __future__ import annotations

import copy
import itertools
import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml
from jinja2.sandbox import SandboxedEnvironment

from lab import quick, system
from lab.web import Json

AWX = system.REPOSITORY / "awx"
# Of the lab's environment, what an image would hold, and the address of AWS. Secrets come only from credentials.
IMAGE_VARIABLES = (
    "PATH",
    "LANG",
    "PYTHONWARNINGS",
    "ANSIBLE_COLLECTIONS_PATH",
    "ANSIBLE_REMOTE_TMP",
    "AWS_ENDPOINT_URL",
    "AWS_EC2_METADATA_DISABLED",
)
BUILT_IN_INJECTORS = {
    "Amazon Web Services": {"AWS_ACCESS_KEY_ID": "{{ username }}", "AWS_SECRET_ACCESS_KEY": "{{ password }}"}
}


def assets() -> Json:
    return yaml.load((AWX / "import.yml").read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def named(kind: str, name: str) -> Json:
    [asset] = [each for each in assets()[kind] if each["name"] == name]
    return asset


def injected(credential_type: str, inputs: Mapping[str, str]) -> dict[str, str]:
    """A field that was left out becomes an empty variable."""
    templates = (
        BUILT_IN_INJECTORS.get(credential_type) or named("credential_types", credential_type)["injectors"]["env"]
    )
    return {name: SandboxedEnvironment().from_string(text).render(inputs) for name, text in templates.items()}


def answered(template: Json, answers: Mapping[str, str]) -> dict[str, str]:
    """The survey's variables. It refuses what AWX would."""
    questions = {each["variable"]: each for each in template["related"]["survey_spec"]["spec"]}
    for variable, answer in answers.items():
        if variable not in questions or answer not in questions[variable].get("choices", [str(answer)]):
            raise system.LabError(f"The survey of {template['name']} does not take {variable}={answer!r}")
    if missing := [name for name, each in questions.items() if each["required"] and name not in answers]:
        raise system.LabError(f"The survey of {template['name']} requires {missing}")
    return {name: each["default"] for name, each in questions.items() if "default" in each} | dict(answers)


@dataclass(frozen=True)
class Job:
    rc: int
    output: str
    stats: Json  # the last event, with counts by host under ok, changed, failures and so on

    @property
    def artifacts(self) -> Json:
        return self.stats.get("artifact_data", {})

    @property
    def changed(self) -> int:
        return sum(self.stats["changed"].values())


class Awx:
    """`inventory` maps each group to its `hosts` and `vars`, and `credentials` each type's name to its inputs."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self._directory = directory
        self.environment = {name: environment[name] for name in IMAGE_VARIABLES}
        self.environment |= {name: environment[name] for name in quick.VARIABLES if name in environment}
        self._numbers = itertools.count(1)
        self.inventory: Json = {}
        self.credentials: dict[str, dict[str, str]] = {}
        self.jobs: list[Job] = []

    def launch(self, name: str, **answers: str) -> Job:
        template = named("job_templates", name)
        [job] = self._run_slices(template, answered(template, answers))
        return job

    def launch_schedule(self, name: str) -> Job:
        return self.launch(named("schedules", name)["unified_job_template"]["name"])

    def launch_workflow(self, name: str, approve: Callable[[Json], bool], **answers: str) -> dict[str, list[Job]]:
        """The jobs of each step that ran. `approve` is given the artifacts so far."""
        workflow = named("workflow_job_templates", name)
        nodes = {node["identifier"]: node for node in workflow["related"]["workflow_nodes"]}
        successors = {
            identifier: [each["identifier"] for each in node.get("related", {}).get("success_nodes", ())]
            for identifier, node in nodes.items()
        }
        due = list(set(nodes).difference(*successors.values()))
        artifacts: Json = {}
        ran = {}
        while due:
            node = nodes[identifier := due.pop(0)]
            if "unified_job_template" in node:
                template = named("job_templates", node["unified_job_template"]["name"])
                variables = answered(template, {}) | artifacts | answered(workflow, answers)
                ran[identifier] = self._run_slices(template, variables)
                for job in ran[identifier]:
                    artifacts |= job.artifacts
                passed = all(job.rc == 0 for job in ran[identifier])
            else:
                passed = approve(artifacts)
            due += successors[identifier] if passed else []
        return ran

    def _run_slices(self, template: Json, variables: Json) -> list[Job]:
        hosts = sorted({host for group in self.inventory.values() for host in group.get("hosts", ())})
        count = max(1, min(template["job_slice_count"], len(hosts)))
        return [self._run(template, variables, hosts[offset::count]) for offset in range(count)]

    def _run(self, template: Json, variables: Json, hosts: list[str]) -> Job:
        number = next(self._numbers)
        private = self._directory / f"job-{number}"
        for name in ("env", "home", "inventory"):
            (private / name).mkdir(parents=True)
        shutil.copytree(AWX, private / "project/awx")

        groups = copy.deepcopy(self.inventory)
        for group in groups.values():
            group["hosts"] = {host: own for host, own in group.get("hosts", {}).items() if host in hosts}
        (private / "inventory/hosts.json").write_text(json.dumps(groups))

        about = {"job_id": number, "job_template_name": template["name"], "user_name": "admin"}
        about = {f"{prefix}_{key}": value for key, value in about.items() for prefix in ("awx", "tower")}
        untrusted = yaml.dump(variables | about, Dumper=_UnsafeDumper)
        own = yaml.safe_load(template.get("extra_vars", ""))
        (private / "env/extravars").write_text((yaml.safe_dump(own) if own else "") + untrusted)
        flags = {"--check": template["job_type"] == "check", "--diff": template["diff_mode"]}
        (private / "env/cmdline").write_text(" ".join(flag for flag, wanted in flags.items() if wanted))

        environment = self.environment | {"HOME": str(private / "home"), "AWX_PRIVATE_DATA_DIR": str(private)}
        environment |= {"JOB_ID": str(number), "AWX_HOST": "https://awx.invalid"}
        for credential_type, inputs in self.credentials.items():
            environment |= injected(credential_type, inputs)

        command = ["ansible-runner", "run", private, "--ident", "job", "--playbook", template["playbook"]]
        with (private / "log").open("wb") as log:
            options = {"env": environment, "cwd": private, "stdout": log, "stderr": log}
            process = system.start([*command, "--forks", str(template["forks"])], **options)
        try:
            process.wait(300)
        finally:
            system.kill_tree(process)

        events = [json.loads(path.read_text()) for path in private.glob("artifacts/job/job_events/*.json")]
        stats = next((each["event_data"] for each in events if each.get("event") == "playbook_on_stats"), {})
        self.jobs.append(Job(process.returncode, (private / "log").read_text(errors="replace"), stats))
        shutil.rmtree(private)
        return self.jobs[-1]


class _UnsafeDumper(yaml.SafeDumper):
    """AWX marks every string of an answer or an artifact, keys included, as not to be templated."""


_UnsafeDumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("!unsafe", text))
