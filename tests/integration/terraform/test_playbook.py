"""The playbook import_terraform and its files, with the real OpenTofu as their judge."""

import json

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.documents import removed_blocks
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.findings import Cluster, Pool, State
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.selection import select
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.state import parse_state
from fleets import failure, succeeded
from states import SECRET, aks_pool, eks_cluster, kubectl_manifest, node_class, node_pool, resource, state

AWKWARD = r'"$${a} %%{b} \"c\" \\ ] é"'
ROOT = """
resource "terraform_data" "mixed" {
  for_each = %s
  input    = each.value
}
module "pools" {
  source   = "./pools"
  for_each = toset(["x.y]", "z"])
}
"""
ENCRYPTION = """
terraform {
  encryption {
    key_provider "pbkdf2" "key" {
      passphrase = "a passphrase for this test"
      iterations = 200000
    }
    method "aes_gcm" "all" { keys = key_provider.pbkdf2.key }
    state { method = method.aes_gcm.all }
  }
}
resource "terraform_data" "a" {}
"""


@pytest.fixture
def run(ansible, aws, tmp_path):
    """Runs the playbook in a directory with a state, by relative paths as a user would."""

    def playbook(*arguments, source="terraform.tfstate", dest="my fleet", env=None):
        variables = json.dumps({"import_terraform_state": source, "import_terraform_dest": dest})
        done = ansible.playbook(
            "gpufleet.core.import_terraform", [], "-e", variables, *arguments, cwd=tmp_path, env=env
        )
        assert SECRET not in done.output + json.dumps(done.tasks)
        assert aws.calls() == []
        return done

    manifests = kubectl_manifest("pool", node_pool("gpu", "shared")), kubectl_manifest("class", node_class("shared"))
    others = aks_pool("system", mode="System"), resource("random_password", "admin", {"result": SECRET})
    (tmp_path / "terraform.tfstate").write_bytes(state(eks_cluster(), *manifests, *others))
    return playbook


def test_it_plans_then_writes_and_never_overwrites(run, tmp_path, tofu, old_ansible):
    dest = tmp_path / "my fleet"
    planned = succeeded(run("--check", "--diff", "-vvvvvv"))
    assert (planned.changed, dest.exists()) == (1, False)
    assert "+  from = kubectl_manifest.class" in planned.stdout

    written = succeeded(run("-e", "gpufleet_name=research"))
    assert "Left out azurerm_kubernetes_cluster_node_pool.system: it is a system pool" in written.stdout
    assert "1 random_password" in written.stdout
    assert yaml.safe_load((dest / "hosts.yml").read_text())["eks_clusters"]["vars"] == {"gpufleet_name": "research"}
    assert tofu("fmt", "-check", dest) == b""
    assert succeeded(run("-e", "gpufleet_name=research", env=old_ansible)).changed == 0

    (dest / "hosts.yml").unlink()
    (dest / "removed.tf").write_text("# mine")
    assert "overwrites nothing" in failure(run())
    assert {path.name: path.read_text() for path in dest.iterdir()} == {"removed.tf": "# mine"}


def test_bad_input_gets_one_error_and_leaves_nothing(run, tmp_path):
    (tmp_path / "cut.json").write_bytes((tmp_path / "terraform.tfstate").read_bytes()[:-9])
    (tmp_path / "empty.json").write_bytes(state())

    assert "cut.json is not JSON" in failure(run("-vvvvvv", source="cut.json"))
    assert "no pool that can be imported" in failure(run(source="empty.json"))
    assert "cut.json is not a directory" in failure(run("--check", dest="cut.json/fleet"))
    assert "Did you mean 'import_terraform_cluster'" in failure(run("-e", "import_terraform_clustr=a"))
    assert not (tmp_path / "my fleet").exists()


def pools_among(found):
    """The built-in terraform_data stands for a cloud's pool, unless its input says that it stays."""
    for each in found.managed("terraform_data"):
        if not each.obstacle and "stays" not in str(each.values["input"]):
            yield Pool(Cluster("lab", "lab", {}), each.values["id"], {}, (each,))


def test_opentofu_forgets_what_was_imported_and_touches_nothing_else(tofu):
    tofu.write("main.tf", ROOT % f'{{ {AWKWARD} = "pool", other = "stays" }}')
    tofu.write("pools/main.tf", 'resource "terraform_data" "gpu" { count = 2 }')
    tofu("init")
    tofu("apply", "-auto-approve")
    forms = (tofu.directory / "terraform.tfstate").read_bytes(), tofu("state", "pull"), tofu("show", "-json")
    selections = [select(State(parse_state(each, "the state")), [pools_among]) for each in forms]
    addresses = [sorted(str(each.address) for each in selection.taken) for selection in selections]
    listed = tofu("state", "list").decode().splitlines()
    assert addresses == [sorted(set(listed) - {'terraform_data.mixed["other"]'})] * 3

    tofu.write("removed.tf", removed_blocks(selections[0]))
    tofu.write("main.tf", ROOT % '{ other = "stays" }')
    tofu.write("pools/main.tf", "")
    tofu("fmt", "-check", "removed.tf")
    tofu("plan", "-out=plan")
    changes = json.loads(plan := tofu("show", "-json", "plan"))["resource_changes"]
    assert sorted(action for each in changes for action in each["change"]["actions"]) == ["forget"] * 5 + ["no-op"]
    tofu("apply", "plan")
    assert tofu("state", "list").decode().split() == ['terraform_data.mixed["other"]']
    with pytest.raises(FleetError, match="is a plan"):
        parse_state(plan, "the plan")


def test_opentofus_marks_of_secrets_and_taints_are_read_in_both_formats(tofu):
    tofu.write("main.tf", f'resource "terraform_data" "a" {{ triggers_replace = sensitive("{SECRET}") }}')
    tofu("apply", "-auto-approve")
    tofu("taint", "terraform_data.a")

    for content in (tofu("state", "pull"), tofu("show", "-json")):
        [found] = parse_state(content, "the state")
        assert (SECRET in str(found.unmasked), SECRET in str(found.values)) == (True, False)
        assert "tainted" in found.obstacle


def test_an_encrypted_state_is_refused_and_the_advice_works(tofu):
    tofu.write("main.tf", ENCRYPTION)
    tofu("apply", "-auto-approve")

    with pytest.raises(FleetError, match=r"is encrypted.*tofu state pull"):
        parse_state((tofu.directory / "terraform.tfstate").read_bytes(), "the state")
    assert [str(each.address) for each in parse_state(tofu("state", "pull"), "the state")] == ["terraform_data.a"]
