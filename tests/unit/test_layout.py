"""The collection's shape: imports point one way, and what must agree across files does."""

import ast
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._kube.connection import KUBE_OPTIONS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.login import AZURE_OPTIONS

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ["_core", "_clients", "_resources"]
ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())


def load(path):
    return yaml.safe_load(path.read_text())


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield path.parents[node.level - 1].joinpath(*(node.module or "").split("."))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_from_resources_to_clients_to_core(layer):
    utilities = ROOT / "plugins/module_utils"
    allowed = [utilities / name for name in LAYERS[: LAYERS.index(layer) + 1]]
    imports = [(path, target) for path in (utilities / layer).rglob("*.py") for target in imported_packages(path)]

    assert imports
    assert [pair for pair in imports if not any(pair[1].is_relative_to(each) for each in allowed)] == []


def payload(path, found):
    """The files of ours that Ansible packs with this one, which includes those imported inside a function."""
    for target in (each.with_suffix(".py") for each in imported_packages(path)):
        if target.is_file() and target not in found:
            found.add(target)
            payload(target, found)
    return found


@pytest.mark.parametrize("module", ["lyceum_vm", "crusoe_vm", "ec2_capacity_reservation"])
def test_the_journal_brings_no_cluster_client_into_a_module(module):
    """That is why its stores sign in by themselves: the clusters' connection brings every provider's client."""
    packed = {f"{path.parent.name}/{path.stem}" for path in payload(ROOT / f"plugins/modules/{module}.py", set())}

    assert "stores/kubernetes" in packed
    assert packed.isdisjoint({"_clients/kube", "_clients/kube_connection", "_clients/azure_login"})


@pytest.mark.parametrize(
    ("store", "prefix", "options"), [("kubernetes", "K8S_AUTH_", KUBE_OPTIONS), ("azure", "AZURE_", AZURE_OPTIONS)]
)
def test_a_store_signs_in_with_the_variables_of_the_modules(store, prefix, options):
    """A variable counts only with all its other spellings."""
    source = ast.parse((ROOT / f"plugins/module_utils/_clients/stores/{store}.py").read_text())
    calls = (node for node in ast.walk(source) if isinstance(node, ast.Call) and ast.unparse(node.func) == "variable")
    read = {frozenset(each.value for each in call.args if each.value.startswith(prefix)) for call in calls}
    logins = {names for names in read if names and not any("STORAGE" in name for name in names)}

    assert logins
    assert logins <= {frozenset(option["fallback"][1]) for option in options.values()}


def test_every_module_has_an_action_plugin():
    routed = set(load(ROOT / "meta/runtime.yml")["plugin_routing"]["modules"])
    modules, actions = (
        {path.stem for path in (ROOT / "plugins" / kind).glob("*.py")} for kind in ("modules", "action")
    )

    assert modules - actions == routed


@pytest.mark.parametrize("role", ROLES)
def test_a_role_documents_each_default(role):
    defaults = load(ROOT / "roles" / role / "defaults/main.yml")
    options = load(ROOT / "roles" / role / "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    plain = {name: value for name, value in defaults.items() if "{{" not in str(value)}

    assert set(defaults) <= set(options)
    assert plain == {name: option["default"] for name, option in options.items() if "default" in option}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_describes_each_option_under_its_own_prefix(role):
    for entry in load(ROOT / "roles" / role / "meta/argument_specs.yml")["argument_specs"].values():
        assert entry["short_description"]
        for name, option in entry.get("options", {}).items():
            assert name.startswith(f"{role}_")
            assert option["description"], name
            assert option["type"], name
