"""Runs a module in this process, without Ansible around it."""

import contextlib
import importlib
import io
import json
from unittest import mock

import pytest
from ansible.module_utils import basic
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.testing import patch_module_args
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.policy import Policy
from ansible_collections.gpufleet.core.plugins.module_utils._core.runner import Runner


def validated(spec, options):
    checked = ArgumentSpecValidator(spec).validate(options)
    assert not checked.error_messages
    return checked.validated_parameters


def run_module(name, options, check=False):
    """What the module's own `main()` prints, with `msg` only if it failed, and its warnings as text."""
    module = importlib.import_module(f"ansible_collections.gpufleet.core.plugins.modules.{name}")
    settings = {"_ansible_check_mode": check, "_ansible_diff": True, "_ansible_module_name": name}
    printed = io.StringIO()
    with (
        patch_module_args(options | settings),
        # Ansible would keep warnings for the life of this process, or show them if its controller is loaded here.
        mock.patch.object(basic.AnsibleModule, "warn") as warn,
        contextlib.redirect_stdout(printed),
        pytest.raises(SystemExit),
    ):
        module.main()
    result = json.loads(printed.getvalue())
    assert result.pop("failed", False) == ("msg" in result)
    del result["invocation"]
    return result | {"warnings": [call.args[0] for call in warn.call_args_list]}


def drive(build, options, check=False):
    """Like `run_module`, for a test's own subclass of a reconciler, which no module builds."""
    runner, failure, deadline = None, {}, Deadline(options["wait_timeout"])
    try:
        runner = Runner(build(options, deadline), Policy.from_options(options, check), deadline)
        runner.run()
    except FleetError as error:
        failure = {"msg": str(error)}
    return (runner.result(with_diff=True) if runner else {}) | failure


def succeeded(result):
    assert "msg" not in result, result["msg"]
    return result
