"""A module in a series behaves as it does alone."""

import json
import time

import pytest
from ansible.module_utils.testing import patch_module_args
from ansible_collections.gpufleet.core.plugins.module_utils._core import progress
from ansible_collections.gpufleet.core.plugins.module_utils._core.module import FleetModule
from ansible_collections.gpufleet.core.plugins.module_utils._core.series import CALLS_ARGUMENT, Series

OPTIONS = {"token": {"type": "str", "no_log": True}, "count": {"type": "int", "default": 1}}


def echo():
    module = FleetModule(OPTIONS)
    module.report(lambda options, _deadline: options | {"checks": module.check_mode, "warnings": [str(options)]})


@pytest.fixture
def served(capsys):
    def serve(main, *all_arguments, checks=()):
        calls = [
            {"module": "echo", "arguments": each, "check_mode": number in checks}
            for number, each in enumerate(all_arguments)
        ]
        with patch_module_args({CALLS_ARGUMENT: calls}), pytest.raises(SystemExit):
            Series({}).serve(lambda series: [series.answer(call, main) for call in series.calls])
        return capsys.readouterr().out

    return serve


def test_each_module_has_its_own_options_and_check_mode(served):
    first, wrong, last = json.loads(served(echo, {"count": "2"}, {"cuont": 3}, {}, checks=[2]))["answers"]

    assert [(each["count"], each["checks"]) for each in (first, last)] == [(2, False), (1, True)]
    assert wrong["failed"]
    assert "cuont" in wrong["msg"]


def test_no_secret_is_printed_even_by_a_module_that_refuses_its_options(served):
    printed = served(echo, {"token": "first-secret"}, {"token": "second-secret", "count": "second-secret"})

    assert [each.get("failed") for each in json.loads(printed)["answers"]] == [None, True]
    assert "-secret" not in printed


def test_quick_modules_that_add_up_show_progress_with_their_secrets_masked(served, monkeypatch, tmp_path):
    path, seen = tmp_path / "progress", []
    monkeypatch.setenv(progress.PROGRESS_VARIABLE, str(path))
    monkeypatch.setattr(progress, "FIRST_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(progress, "BEAT_SECONDS", 0.01)

    def read(options, deadline):
        deadline.doing(f"asking with {options['token']}")
        time.sleep(0.04)
        seen.append(path.read_text() if path.exists() else "")
        return {}

    served(lambda: FleetModule(OPTIONS).report(read), *({"token": f"secret-{number}"} for number in range(12)))

    assert "asking with ********" in seen[-1]
    assert "secret" not in seen[-1]
    assert not path.exists()
