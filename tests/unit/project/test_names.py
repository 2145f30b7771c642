"""One name means one thing, in every module's options and return values and in every role's variables.

`ansible-test sanity` holds each module's documentation to its argument spec, so the documentation is what is compared.
"""

import ast
import importlib
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[3]

# Where a name may differ from its other uses, and why. An entry that is no longer needed fails too.
EXCEPTIONS = {
    "type": {
        "container_test": ("role validate_host", "a switch, since the role has a variable for each suboption"),
        "node_pools": ("role validate_cluster", "it chooses among the declared pools, and declares none"),
    },
    "default": {
        "image": ("gpu_taint", "its agent needs Python, while a GPU test needs only a base system"),
        "level": ("nvidia_load_test", "it is the test of the levels above report"),
        "purge": ("osmo_pools", "OSMO's pools mirror the map and hold no machine; the role follows aks_purge"),
        "settle_timeout": ("fragment vm, crusoe_node_pool", "each provider's listings lag by their own time"),
        "state": ("k8s_node_drain", "a node is drained, not made"),
        "wait_timeout": ("aks_node_pools, gke_node_pools, role gke", "one task makes, drains and deletes pools"),
    },
    "choices": {
        "level": ("nvidia_load_test", "it is the test of the levels above report"),
        "state": ("crusoe_vm, role gpu_vm, journal_entry, k8s_node_drain", "each has states of its own"),
    },
    "returned type": {
        "pools": ("aks_node_pools, aks_node_pools_info", "a map, so that it can be passed as node_pools"),
    },
}
UNITS = {r"(^|_)(timeout|interval)$": "seconds", r"_(cost|price|fee)$": "USD"}


def texts(body):
    """The YAML documents among a module's constants."""
    return {
        node.targets[0].id: yaml.load(node.value.value, yaml.CSafeLoader)
        for node in body
        if isinstance(node, ast.Assign) and node.targets[0].id.isupper() and isinstance(node.value, ast.Constant)
    }


@cache
def modules():
    return {
        path.stem: texts(ast.parse(path.read_text()).body) for path in sorted(ROOT.glob("plugins/modules/[!_]*.py"))
    }


def flattened(place, entries):
    for name, entry in (entries or {}).items():
        yield name, place, entry
        yield from flattened(place, entry.get("suboptions") or entry.get("options") or entry.get("contains"))


def role_options(path):
    """Without the role's prefix. A default that looks at other variables first counts by its last resort."""
    role = path.parts[-3]
    defaults = yaml.safe_load((path.parents[1] / "defaults/main.yml").read_text())
    for entry in yaml.safe_load(path.read_text())["argument_specs"].values():
        for name, option in entry.get("options", {}).items():
            last_resort = re.search(r"\| default\((\d+|true|false|'[^']+')\) }}$", str(defaults.get(name)))
            stated = {"default": yaml.safe_load(last_resort[1])} if last_resort else {}
            yield from flattened(f"role {role}", {name.removeprefix(f"{role}_"): stated | option})


@cache
def options():
    found = [each for name, docs in modules().items() for each in flattened(name, docs["DOCUMENTATION"].get("options"))]
    for path in sorted(ROOT.glob("plugins/doc_fragments/*.py")):
        fragments = importlib.import_module(f"ansible_collections.gpufleet.core.plugins.doc_fragments.{path.stem}")
        for text in (text for name, text in vars(fragments.ModuleDocFragment).items() if name.isupper()):
            found += flattened(f"fragment {path.stem}", yaml.load(text, yaml.CSafeLoader).get("options"))
    return found + [
        each for path in sorted(ROOT.glob("roles/*/meta/argument_specs.yml")) for each in role_options(path)
    ]


def returned():
    return [each for name, docs in modules().items() for each in flattened(name, docs.get("RETURN"))]


def shape(place, entry):
    # A role leaves a value raw where its module reads more spellings than Ansible's check of the role would.
    return None if place.startswith("role") and entry["type"] == "raw" else (entry["type"], entry.get("elements"))


# For each aspect: where to look, and what to compare. None states nothing, and so agrees with anything.
ASPECTS = {
    "type": (options, shape),
    "default": (options, lambda _place, entry: entry.get("default")),
    "choices": (options, lambda _place, entry: entry.get("choices") and sorted(entry["choices"])),
    "returned type": (returned, shape),
}


@pytest.mark.parametrize("aspect", ASPECTS)
def test_a_name_means_the_same_everywhere(aspect):
    read, value_of = ASPECTS[aspect]
    excepted = {(name, place) for name, (places, _why) in EXCEPTIONS[aspect].items() for place in places.split(", ")}
    usual, unusual = defaultdict(dict), {}
    for name, place, entry in read():
        if (value := value_of(place, entry)) is None:
            continue
        if (name, place) in excepted:
            unusual[name, place] = repr(value)
        else:
            usual[name].setdefault(repr(value), []).append(place)

    assert {name: uses for name, uses in usual.items() if len(uses) > 1} == {}
    assert {key for key, value in unusual.items() if usual[key[0]] and value not in usual[key[0]]} == excepted


@pytest.mark.parametrize(("pattern", "unit"), UNITS.items())
def test_a_quantity_names_its_unit(pattern, unit):
    found = [(name, place, str(entry["description"])) for name, place, entry in options() if re.search(pattern, name)]

    assert found
    assert [(name, place) for name, place, text in found if unit.lower() not in text.lower()] == []


def test_consent_is_never_the_default_and_protection_has_none():
    defaults = [(name, entry.get("default")) for name, _place, entry in options()]

    assert {default for name, default in defaults if name.startswith("allow_")} - {None} == {False}
    assert {default for name, default in defaults if name == "protected"} == {None}


@pytest.mark.parametrize("kind", ["vm", "vm_info", "vm_availability_info"])
def test_every_vm_provider_returns_the_same(kind):
    """On ansible-core 2.16 a fragment cannot hold return values, so each module has its copy."""

    def described(provider):
        values = modules()[f"{provider}_{kind}"]["RETURN"]
        return {
            name: (str(entry["description"]).replace(provider, ""), entry["returned"], entry["type"])
            for name, entry in values.items()
        }

    others = ["crusoe", *["verda", "lambda", "ec2"] * (kind != "vm_availability_info")]
    assert [each for each in others if described(each) != described("lyceum")] == []
