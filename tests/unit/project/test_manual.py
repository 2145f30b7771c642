"""The manual names only what exists. tests/integration/project/test_examples.py runs its YAML."""

import ast
import importlib
import re
import shlex

import manual
import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.plugin_utils._checks.inventory import check_names
from lab import permissions
from lab.azure import roles
from lab.azure.service import ROUTES

ROOT = manual.ROOT
COMMANDS = [
    words
    for block in manual.blocks("sh")
    for line in block.text.replace("\\\n", " ").splitlines()
    if (words := shlex.split(line, comments=True))
]


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", page.read_text()) if "://" not in link]


def after(flag, words):
    return [words[index + 1] for index, word in enumerate(words) if word == flag]


def literals(path):
    nodes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Assign))
    return {node.targets[0].id: node.value.value for node in nodes if isinstance(node.value, ast.Constant)}


def options_of(module):
    documents = [yaml.safe_load(literals(ROOT / f"plugins/modules/{module}.py")["DOCUMENTATION"])]
    for fragment in documents[0].get("extends_documentation_fragment", ()):
        file, _, part = fragment.removeprefix("gpufleet.core.").partition(".")
        texts = importlib.import_module(f"ansible_collections.gpufleet.core.plugins.doc_fragments.{file}")
        documents.append(yaml.safe_load(getattr(texts.ModuleDocFragment, part.upper() or "DOCUMENTATION")))
    return {name for document in documents for name in document.get("options") or ()}


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_a_page_points_only_at_what_exists(page):
    text = page.read_text()
    places = ("playbooks", "roles", *(f"plugins/{kind}" for kind in ("modules", "filter", "lookup", "inventory")))
    public = {path.stem for place in places for path in (ROOT / place).iterdir()}
    public |= set(yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["action_groups"])
    paths = re.findall(r"`((?:awx|inventories|meta|playbooks|plugins|roles|tests|tools)/[\w./*-]*)`", text)
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)

    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    assert set(re.findall(r"gpufleet\.core\.([a-z]\w*)", text)) <= public
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("/")))] == []
    assert set(re.findall(r"(?:`|^)make ([a-z-]+)(?:`| +[#A-Z]|$)", text, re.M)) <= set(targets)
    assert check_names(re.findall(r"-e ([a-z]\w*)=", text)) == []


def test_the_readme_lists_every_page_and_playbook():
    readme = ROOT / "README.md"

    assert {f"docs/{page.name}" for page in manual.PAGES[1:]} <= set(links(readme))
    assert [
        p.stem for p in ROOT.glob("playbooks/[a-z]*.yml") if f"`gpufleet.core.{p.stem}`" not in readme.read_text()
    ] == []


def test_each_ad_hoc_command_gives_its_module_only_options_that_it_has():
    calls = [(module, words) for words in COMMANDS if words[0] == "ansible" for module in after("-m", words)]

    assert calls
    for module, words in calls:
        given = {pair.partition("=")[0] for arguments in after("-a", words) for pair in shlex.split(arguments)}
        assert given <= options_of(module.removeprefix("gpufleet.core.")), words


def test_each_declaration_belongs_to_a_group_and_uses_known_variables():
    declarations = list(manual.declarations())

    assert {group for _name, group, _variables in declarations} == set(manual.GROUPS)
    assert [(name, doubts) for name, _group, variables in declarations if (doubts := check_names(variables))] == []


def test_each_platform_has_an_example():
    examples = (yaml.safe_load(path.read_text()) for path in manual.EXAMPLES.iterdir())

    assert {group for example in examples for group, _variables in manual.hosts_of(example)} == set(manual.GROUPS)


def test_the_azure_role_has_no_action_beyond_the_stand_ins_routes():
    linked = dict.fromkeys(roles.LINKED, "an id")
    routes = [(method, path) for service, method, path, _name in ROUTES if service != "entra"]
    needed = {action.lower() for method, path in routes for action, _code in roles.needs(method, path, linked)}

    # The stand-in reports a subnet's operation under AKS's path.
    assert needed == {
        each for each in permissions.azure_actions() if not each.startswith("microsoft.network/locations/")
    }
