"""Reading Terraform's files."""

import json

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible_collections.gpufleet.core.plugins.lookup.tfvars import LookupModule, read_variable
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError

POOLS = {
    "gpu": {
        "spot_max_price": -1,
        "zones": None,
        "should_enable_auto_scaling": True,
        "node_taints": ["nvidia.com/gpu:NoSchedule"],
        "tags": {"a.b": 'a "b" ${c} {{ d }}', "rate": 0.25, "small": 1e-05},
    }
}
HCL = r"""
password = "hunter2"
node_pools = { # a comment
  gpu = {
    spot_max_price             = -1
    zones                      = null /* and another */
    should_enable_auto_scaling = true
    node_taints                = ["nvidia.com/gpu:NoSchedule",]
    tags                       = { "a.b" = "a \"b\" $${c} {{ d }}", rate: 0.25, small = 1e-5 }
  }
}
"""


def read(tmp_path, text):
    (tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_variable(tmp_path / "file", "node_pools")


@pytest.mark.parametrize(
    "text",
    [
        HCL,
        "\ufeff" + HCL.replace("\n", "\r\n"),
        json.dumps({"node_pools": POOLS, "location": "westus3"}),
        json.dumps({"node_pools": {"sensitive": False, "type": ["map", "dynamic"], "value": POOLS}}),
    ],
    ids=["tfvars", "from Windows", "tfvars.json", "output"],
)
def test_every_form_gives_the_same_map(tmp_path, text):
    assert read(tmp_path, text) == POOLS


def test_pools_named_type_and_value_are_no_output(tmp_path):
    pools = {"type": {}, "value": {}}
    assert read(tmp_path, json.dumps({"node_pools": pools})) == pools


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a = 1\npassword = "hunter2" "hunter2"\n', "not valid HCL at line 2"),
        ('{"password": "hunter2",', "not valid JSON at line 1"),
        ('node_pools = { gpu = { vm_size = var.size } }\npassword = "hunter2"', "holds an expression"),
        ('node_pools = { gpu = { vm_size = "hunter2-${var.size}" } }', "holds an expression"),
        ("node_pool = {}", "Did you mean 'node_pool'"),
        ("", "sets no variable"),
        ("{}", "sets no variable"),
        (b"\xff\xfehunter2", "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_and_never_quoted(tmp_path, text, message):
    with pytest.raises(FleetError, match=message) as error:
        read(tmp_path, text)
    assert str(tmp_path) in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(FleetError, match="No such file"):
        read_variable(tmp_path / "terraform.tfvars", "node_pools")


def test_under_awx_a_file_is_found_in_the_projects_root(tmp_path, monkeypatch):
    (tmp_path / "terraform.tfvars").write_text("node_pools = {}")
    loader = DataLoader()
    loader.set_basedir(str(tmp_path / "playbooks"))
    variables = {"inventory_dir": str(tmp_path / "generated"), "ansible_search_path": [loader.get_basedir()]}
    monkeypatch.chdir(tmp_path)

    found = LookupModule(loader)._find("terraform.tfvars", variables)

    assert found.resolve() == tmp_path / "terraform.tfvars"
