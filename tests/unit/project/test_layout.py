"""The collection's shape: imports point one way, a provider stays in its folder, and files that must agree do."""

import ast
import graphlib
import re
import sys
from functools import cache
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._kube.connection import KUBE_OPTIONS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.login import AZURE_OPTIONS

ROOT = Path(__file__).resolve().parents[3]
PLUGINS = ROOT / "plugins"
ROLES = sorted(path.name for path in (ROOT / "roles").iterdir())
# From the bottom up. A package may import only those before it.
MODULE_LAYERS = "core gpu host kube journal vm providers cluster fleet"
CONTROLLER_LAYERS = (
    "settings output plan task audit validation repair terraform providers inventory vm checks roles playbook"
)
LAYERS = [f"module_utils/_{name}" for name in MODULE_LAYERS.split()]
LAYERS += [f"plugin_utils/_{name}" for name in CONTROLLER_LAYERS.split()]
ON_HOSTS = ("module_utils/_core", "module_utils/_gpu", "module_utils/_host")
# Each provider's folder, and the words that give it away.
PROVIDERS = {
    "aws": "aws|eks|ec2",
    "azure": "azure|aks|osmo",
    "crusoe": "crusoe|cmk",
    "google": "google|gcs|gke",
    # Python has the word too, and there a colon follows it or its parameters.
    "lambda_ai": r"lambda(?![\w ,=*]*:)",
    "lyceum": "lyceum",
    "verda": "verda",
    "hcp": "hcp",
}
# The shared files that a new provider is added to.
REGISTRIES = [
    "plugins/module_utils/_providers/clusters.py",
    "plugins/module_utils/_fleet/providers.py",
    "plugins/plugin_utils/_inventory/providers.py",
    "plugins/doc_fragments/connection.py",
    "meta/runtime.yml",
]
# The journal's stores are chosen apart from the providers, and so have a registry of their own.
STORE_REGISTRIES = ["plugins/module_utils/_providers/stores.py", "plugins/module_utils/_providers/journals.py"]
# Data that only looks like a provider: an image's address, Ubuntu's kernel flavours, and names that the manual shows.
LOOK_ALIKES = r"public\.ecr\.aws|lowlatency\|aws\|azure|validate_cluster_(aks|cmk)_pools|- al2023\s+- aks"
# A kubeconfig's context, a network resource, and the last choice of gpu_stack_platform.
LOOK_ALIKES += r"|\|gke_\[|networking\.gke\.io|(?<=auto_mode)\s+- gke"


def load(path):
    return yaml.safe_load(path.read_text())


@cache
def imports_of(path):
    """The dotted names that a file imports, with those of the collection as paths below plugins/."""
    found = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found.append(node.module)
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            found += [(base / alias.name if base.is_dir() else base).with_suffix(".py") for alias in node.names]
    return found


def own_imports(path):
    return {each for each in imports_of(path) if isinstance(each, Path)}


def layer_of(path):
    return "/".join(path.relative_to(PLUGINS).parts[:2])


def sources(*folders):
    return sorted(path for folder in folders for path in (PLUGINS / folder).rglob("*.py"))


def test_every_package_is_a_layer_and_imports_only_those_below_it():
    files = sources("module_utils", "plugin_utils")
    upwards = [
        (path, target)
        for path in files
        for target in own_imports(path)
        if layer_of(target) not in LAYERS[: LAYERS.index(layer_of(path)) + 1]
    ]

    assert {layer_of(path) for path in files} == set(LAYERS)
    assert upwards == []


def test_no_two_folders_import_each_other():
    graph = {}
    for path in sources(""):
        graph.setdefault(path.parent, set()).update({target.parent for target in own_imports(path)} - {path.parent})

    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_collection_is_never_imported_by_its_full_name():
    """Such an import would pass the tests of the layers unseen."""
    named = [path for path in sources("") if "ansible_collections" in path.read_text()]

    assert named == []


def test_code_for_hosts_needs_only_the_standard_library_and_ansibles_own():
    foreign = {
        (path.name, name)
        for path in sources(*ON_HOSTS)
        for name in imports_of(path)
        if isinstance(name, str) and name.partition(".")[0] not in sys.stdlib_module_names
        if not name.startswith("ansible.module_utils.")
    }

    assert foreign == set()


def payload(path, found):
    """The files of ours that Ansible packs with this one, which includes those imported inside a function."""
    for target in own_imports(path) - found:
        found.add(target)
        payload(target, found)
    return found


def test_module_utils_holds_no_controller_code():
    packed = {each for module in sources("modules") for each in payload(module, set())}

    assert set(sources("module_utils")) - packed == set()


@pytest.mark.parametrize(
    "module", [path.stem for path in sources("modules") if path.stem.startswith(("nvidia_", "_vm"))]
)
def test_a_module_for_hosts_packs_only_code_for_hosts(module):
    assert {layer_of(path) for path in payload(PLUGINS / f"modules/{module}.py", set())} <= set(ON_HOSTS)


def without_documentation(path):
    """A file's text, less what `ansible-doc` shows, which may give a provider as an example."""
    text = path.read_text()
    if path.name == "argument_specs.yml":
        return yaml.safe_dump(
            {name: rules.get("choices") for name, rules in load(path)["argument_specs"]["main"]["options"].items()}
        )
    return re.sub(r'(?s)\b[A-Z_]+ = r""".*?"""', "", text)


@pytest.mark.parametrize(("folder", "words"), PROVIDERS.items())
def test_a_provider_is_named_only_in_its_folder_its_modules_its_role_and_the_registries(folder, words):
    # Lower case and camel case both count, and a word that merely holds the letters, such as "breaks", does not.
    plain = words.partition("(")[0]
    name = re.compile(rf"(?<![a-z])({words}|{plain.upper()})(?![a-z])|({plain.title()})(?![a-z])")
    files = [
        path
        for top in ("plugins", "roles", "playbooks", "meta")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".py", ".yml", ".j2")
    ]

    def is_its_own(path):
        parts = path.relative_to(ROOT).parts
        own_name = parts[1] if parts[0] == "roles" else parts[2] if len(parts) == 3 else ""
        return folder in parts or re.match(f"({words}{'|karpenter' * (folder == 'aws')})", own_name)

    # Providers' own files may use each other: Crusoe's modules take AWS's options for a journal in S3.
    any_provider = "|".join(PROVIDERS.values())
    naming = {
        str(path.relative_to(ROOT))
        for path in files
        if not is_its_own(path) and not (path.parent.name == "modules" and re.match(any_provider, path.name))
        if name.search(re.sub(LOOK_ALIKES, "", without_documentation(path)))
    }

    assert naming - {*REGISTRIES, *STORE_REGISTRIES} == set()


def test_a_new_provider_costs_at_most_five_edits_and_the_architecture_lists_them():
    page = (ROOT / "docs/architecture.md").read_text().partition("## Adding a provider")[2]

    assert len(REGISTRIES) <= 5
    assert [name for name in REGISTRIES if f"`{name}`" not in page or not (ROOT / name).exists()] == []


def test_only_the_registry_chooses_among_providers():
    """Elsewhere a host's provider comes from `provider_of`."""
    importers = {
        path
        for path in sources("plugin_utils", "action", "lookup", "inventory")
        for target in own_imports(path)
        if target.name == "provider.py"
    }

    assert importers == {PLUGINS / "plugin_utils/_inventory/providers.py"}


def test_the_tests_folders_mirror_the_products():
    packages = {
        path.name.removeprefix("_") for top in ("module_utils", "plugin_utils") for path in (PLUGINS / top).iterdir()
    }
    for kind in ("unit", "integration"):
        folders = {
            path.parent.relative_to(ROOT / "tests" / kind).parts for path in (ROOT / "tests" / kind).rglob("test_*.py")
        }

        assert () not in folders
        assert {parts[0] for parts in folders} <= packages | {"project", "stand_ins"}
        assert {parts[1] for parts in folders if parts[0] == "providers" and parts[1:]} <= set(PROVIDERS)


@pytest.mark.parametrize("module", ["lyceum_vm", "crusoe_vm", "verda_vm", "lambda_vm", "ec2_vm"])
def test_the_journal_brings_no_cluster_client_into_a_module(module):
    """That is why its stores sign in by themselves: the way into clusters brings every provider's client."""
    packed = {f"{path.parent.name}/{path.stem}" for path in payload(PLUGINS / f"modules/{module}.py", set())}

    assert "stores/kubernetes" in packed
    assert packed.isdisjoint({"_kube/api", "_providers/clusters", "azure/login"})


@pytest.mark.parametrize(
    ("store", "prefix", "options"),
    [
        ("_journal/stores/kubernetes", "K8S_AUTH_", KUBE_OPTIONS),
        ("_providers/azure/blob_store", "AZURE_", AZURE_OPTIONS),
    ],
)
def test_a_store_signs_in_with_the_variables_of_the_modules(store, prefix, options):
    """A variable counts only with all its other spellings."""
    source = ast.parse((PLUGINS / f"module_utils/{store}.py").read_text())
    calls = (node for node in ast.walk(source) if isinstance(node, ast.Call) and ast.unparse(node.func) == "variable")
    read = {frozenset(each.value for each in call.args if each.value.startswith(prefix)) for call in calls}
    logins = {names for names in read if names and not any("STORAGE" in name for name in names)}

    assert logins
    assert logins <= {frozenset(option["fallback"][1]) for option in options.values()}


def test_every_public_module_has_an_action_plugin():
    routed = set(load(ROOT / "meta/runtime.yml")["plugin_routing"]["modules"])
    modules, actions = ({path.stem for path in (PLUGINS / kind).glob("[!_]*.py")} for kind in ("modules", "action"))

    assert modules - actions == routed


def test_every_public_plugin_is_named_in_the_manual():
    """A helper's name begins with an underscore."""
    manual = " ".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    public = [
        path.stem for kind in ("modules", "lookup", "filter", "inventory") for path in (PLUGINS / kind).glob("[!_]*.py")
    ]

    assert [name for name in public if not re.search(rf"[`.]{name}\b", manual)] == []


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
