"""What awx/ holds, checked with awxkit and ansible-builder, and against the rules of AWX's API."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.plugin_utils._checks.inventory import check_names
from awxkit import api, yaml_file
from dateutil.rrule import rrulestr
from lab.awx_api import LINKS, AwxApi
from lab.runner import AWX, assets, injected

ROOT = AWX.parent
ASSETS = assets()
TEMPLATES = ASSETS["job_templates"]
[WORKFLOW] = ASSETS["workflow_job_templates"]


def each(found):
    return pytest.mark.parametrize("asset", found, ids=[asset["name"] for asset in found])


def import_into(server):
    with server.running() as url, (AWX / "import.yml").open() as file:
        connection = api.Connection(url)
        connection.session.trust_env = False
        root = api.ApiV2(connection, endpoint="/api/v2/").get()
        root.import_assets(yaml.load(file, yaml_file.Loader))
    assert not getattr(root, "_has_error", False)


def test_awxkit_imports_every_field_and_link_and_a_second_import_adds_nothing():
    server = AwxApi()
    import_into(server)
    import_into(server)

    def stored(key):
        label = "identifier" if "identifier" in key else "name"
        [found] = [one for one in server.objects.values() if (one["type"], one.get(label)) == (key["type"], key[label])]
        return found

    declared = [asset for kind in ASSETS.values() for asset in kind] + WORKFLOW["related"]["workflow_nodes"]
    assert len(server.objects) == len(declared) + 1
    for asset in declared:
        found = stored(asset["natural_key"])
        for field in asset.keys() - {"natural_key", "related"}:
            assert found.get(field) == (stored(asset[field])["id"] if field in LINKS else asset[field]), field
        for relation in asset.get("related", {}).keys() & {"survey_spec", "create_approval_template"}:
            assert server.posted[found["id"], relation] == asset["related"][relation]

    edges = {
        server.objects[owner]["identifier"]: server.objects[body["id"]]["identifier"]
        for (owner, relation), body in server.posted.items()
        if relation == "success_nodes"
    }
    assert edges == {"plan": "approve", "approve": "apply", "apply": "validate"}


@each([*TEMPLATES, WORKFLOW])
def test_a_survey_is_one_that_awx_accepts_and_sets_only_variables_of_ours(asset):
    survey = asset["related"]["survey_spec"]
    variables = [question["variable"] for question in survey["spec"]]

    assert asset["survey_enabled"]
    assert set(survey) == {"name", "description", "spec"}
    assert 0 < len(variables) == len(set(variables))
    assert check_names(variables) == []
    for question in survey["spec"]:
        assert question["question_name"]
        assert isinstance(question["required"], bool)
        if question["type"] == "multiplechoice":
            assert all(isinstance(choice, str) for choice in question["choices"])
            assert question.get("default", question["choices"][0]) in question["choices"]
        else:
            # A blank answer would beat the inventory's value.
            assert (question["type"], question["required"], question["min"]) == ("text", True, 1)


@each(TEMPLATES)
def test_a_template_runs_a_playbook_of_the_collection_and_only_host_validation_is_sliced(asset):
    play = yaml.safe_load((ROOT / asset["playbook"]).read_text())[0]
    name = play["ansible.builtin.import_playbook"].removeprefix("gpufleet.core.")
    can_be_sliced = asset["job_slice_count"] > 1 or asset.get("ask_job_slice_count_on_launch", False)

    assert (ROOT / "playbooks" / f"{name}.yml").is_file()
    assert can_be_sliced == (name == "validate_hosts")
    assert not (can_be_sliced and asset["ask_limit_on_launch"])


@each(ASSETS["schedules"])
def test_a_schedule_recurs_and_needs_no_answer(asset):
    [template] = [one for one in TEMPLATES if one["natural_key"] == asset["unified_job_template"]]

    assert len(rrulestr(asset["rrule"])[:2]) == 2
    assert not any(question["required"] for question in template["related"]["survey_spec"]["spec"])


@each(ASSETS["credential_types"])
def test_a_credential_type_injects_each_field_into_a_variable_that_the_modules_read(asset):
    fields = {field["id"]: field for field in asset["inputs"]["fields"]}
    documented = "".join(path.read_text() for path in (ROOT / "plugins/doc_fragments").glob("*.py"))
    environment = injected(asset["name"], {name: name for name in fields})

    assert sorted(environment.values()) == sorted(fields)
    assert set(environment) <= set(re.findall(r"E\((\w+)\)", documented))
    assert set(asset["inputs"]["required"]) <= set(fields)
    for name, field in fields.items():
        assert field.get("secret", False) == name.endswith(("_key", "_secret", "token"))


def test_ansible_builder_makes_a_context_that_installs_the_collection_and_finds_its_needs(tmp_path):
    def run(*command, cwd=tmp_path):
        environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(tmp_path), "LANG": "C.UTF-8"}
        done = subprocess.run(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr

    shutil.copytree(AWX, tmp_path / "awx", ignore=shutil.ignore_patterns("*.tar.gz"))
    run("ansible-galaxy", "collection", "build", "--output-path", "awx", ROOT)
    run("ansible-builder", "create", "--file", "awx/execution-environment.yml", "--output-filename", "Containerfile")

    # The Containerfile's own steps, as far as they go without a base image.
    steps, build = (tmp_path / "context/Containerfile").read_text(), tmp_path / "context/_build"
    assert "COPY _build /build\nWORKDIR /build\n" in steps
    run(
        "ansible-galaxy",
        "collection",
        "install",
        "--offline",
        "-r",
        "requirements.yml",
        "-p",
        tmp_path / "in",
        cwd=build,
    )
    run("python", build / "scripts/introspect.py", "introspect", "--write-pip=pip", "--write-bindep=system", "in")

    def requirements(path):
        return {line.partition("#")[0].strip() for line in path.read_text().splitlines()} - {""}

    assert requirements(tmp_path / "pip") == requirements(ROOT / "requirements.txt")
    assert requirements(tmp_path / "system") == requirements(ROOT / "bindep.txt")
