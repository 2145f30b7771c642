"""What a printed command carries over from the run's own command line."""

import json
import subprocess

import pytest
from ansible import context
from ansible_collections.gpufleet.core.plugins.plugin_utils._output.commands import playbook, this_run_again


@pytest.fixture
def given(monkeypatch):
    return lambda *extra_vars: monkeypatch.setattr(context, "CLIARGS", {"extra_vars": extra_vars})


def test_what_says_where_to_act_is_kept_and_a_consent_only_for_the_same_run(given):
    given(
        "eks_region=us-west-2 gpufleet_allow_replace=true gpufleet_plan_file=a", "gpufleet_journal=k8s://a/b?context=c"
    )
    where = """-e '{"gpufleet_journal": "k8s://a/b?context=c"}'"""

    assert playbook("audit") == f"ansible-playbook gpufleet.core.audit -e eks_region=us-west-2 {where}"
    assert this_run_again("site").endswith(f"-e eks_region=us-west-2 -e gpufleet_allow_replace=true {where}")


@pytest.mark.parametrize(
    "variables",
    [
        {"gpufleet_connection": {"api_key": "sesame"}},
        {"gpu_stack_manifests": [{"kind": "Secret", "stringData": {"a": "sesame"}}]},
        {"gpu_stack_manifests": "kind: Secret\nstringData:\n  a: sesame"},
        {"nvidia_driver_key_url": "https://mirror/key?signature=sesame"},
        {"osmo_token": "sesame"},
        {"my_own": "sesame"},
    ],
)
def test_a_value_that_may_be_secret_is_withheld_and_the_command_does_not_run_without_it(given, variables, tmp_path):
    given(json.dumps(variables))

    command = this_run_again("teardown", "--limit", "a")

    assert ("sesame" in command, f"-e {min(variables)}=<as-before>" in command) == (False, True)
    ran = subprocess.run(command.replace("ansible-playbook", "echo"), shell=True, cwd=tmp_path, capture_output=True)
    assert (ran.returncode != 0, ran.stdout, list(tmp_path.iterdir())) == (True, b"", [])
