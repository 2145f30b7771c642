"""The role gpu_vm's rules, and the copy of results on a scratch directory."""

import os
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.environment import under_awx
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.ssh_keys import public_key
from ansible_collections.gpufleet.core.plugins.module_utils._host.results import disk
from ansible_collections.gpufleet.core.plugins.plugin_utils._checks.inventory import check_names
from ansible_collections.gpufleet.core.plugins.plugin_utils._vm import rules
from ansible_collections.gpufleet.core.plugins.plugin_utils._vm.archive import Archive, parcels
from host_variables import check, settings

HOST = {
    "inventory_hostname": "train-01",
    "gpufleet_name": "research",
    "gpu_vm_provider": "lyceum",
    "gpu_vm_hardware_profile": "h100",
    "gpu_vm_ssh_public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f",
}


def vm(name, **fields):
    terms = {"handed_over": True, "in_journal": True, "expired": False, "expires_at": None}
    return {"name": name, "id": "1", "status": "ready", "host": "a", **terms, **fields}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"gpu_vm_provider": "lyseum"}, "one of crusoe, ec2, lambda, lyceum, verda"),
        ({"gpu_vm_gpu_count": 0}, "gpu_count"),
        ({"gpu_vm_location": "us-east1-a"}, "lyceum has no gpu_vm_location"),
        ({"gpu_vm_results": {"/data": "out"}}, "gpu_vm_results must be"),
        ({"gpu_vm_results": ["data"]}, "absolute path"),
        ({"gpu_vm_results": ["/"]}, "absolute path"),
        ({"gpu_vm_results": ["/data"]}, "gpu_vm_results_dir is not set"),
        ({"gpu_vm_connection": {"api_kee": "x"}}, "Did you mean 'api_key'"),
        ({"ansible_connection": "local"}, "would run on this machine"),
        ({"gpufleet_name": None}, "gpufleet_name is not set"),
    ],
)
def test_a_bad_declaration_is_refused(variables, message):
    check(HOST, "gpu_vm")
    with pytest.raises(FleetError, match=message):
        check(HOST | variables, "gpu_vm")


@pytest.mark.parametrize("variable", ["gpu_vm_ssh_public_key", "gpu_vm_ssh_public_keys"])
def test_a_public_key_is_read_as_windows_saves_it(variable):
    key = HOST["gpu_vm_ssh_public_key"]
    declared = rules.declared(settings(HOST | {"gpu_vm_ssh_public_key": None} | {variable: f"\ufeff{key}\r\n"}))
    assert public_key(declared.options["ssh_public_key"]) == key


def test_one_of_our_variables_in_capitals_gets_a_warning():
    [doubt] = check_names(["NVIDIA_DRIVER_VERSION"])
    assert "Did you mean 'nvidia_driver_version'" in doubt
    assert check_names(["NVIDIA_DRIVER_VERSION", "nvidia_driver_version"]) == []


def test_a_host_that_is_no_vm_keeps_its_own_similar_names():
    assert check_names(["gpu_provider", "gpu_hardware_profile"]) == []
    with pytest.raises(FleetError, match="Did you mean 'gpu_vm_results'"):
        check_names(["gpu_vm_provider", "gpu_vm_resluts"])


def test_a_disposable_vm_adopts_nothing_always_expires_and_is_reaped_with_its_model():
    own = {"gpu_vm_id": "1", "gpu_vm_protected": True, "gpu_vm_max_hourly_cost": 3, "gpu_vm_on_failure": "keep"}
    model = rules.declared(settings(HOST | own))
    first, second = (rules.disposable(model, None).options for _attempt in range(2))

    assert len({first["name"], second["name"], "train-01"}) == 3
    assert not {"id", "protected"} & set(first)
    assert (first["expires_after"], first["on_failure"]) == ("2h", "terminate")
    vms = [vm(name, expired=True) for name in ("train-01", "train-02", first["name"])] + [vm(second["name"])]
    assert rules.expired_names(model.options, vms, 0) == [first["name"], "train-01"]
    assert rules.expired_names({"name": "train-03"}, vms, 0) == []
    with pytest.raises(FleetError, match="must expire"):
        rules.disposable(model, "never")
    with pytest.raises(FleetError, match="gpu_vm_max_hourly_cost"):
        rules.disposable(rules.declared(settings(HOST)), None)


@pytest.mark.parametrize(("declared", "reaped"), [("1h", ["a"]), ("3h", []), ("never", [])])
def test_a_lifetime_that_was_extended_only_in_the_inventory_counts(declared, reaped):
    old = vm("a", expired=True, created_at="1970-01-01T00:00:00Z")
    assert rules.expired_names({"name": "a", "expires_after": declared}, [old], 7200) == reaped


@pytest.mark.parametrize(("declared", "reaped"), [("1h", ["a"]), ("3h", [])])
def test_the_inventorys_lifetime_counts_for_a_vm_whose_terms_nobody_here_knows(declared, reaped):
    found = vm("a", in_journal=False, created_at="1970-01-01T00:00:00Z")
    assert rules.expired_names({"name": "a", "expires_after": declared}, [found], 7200) == reaped


def test_reap_spares_an_expired_vms_successor():
    assert rules.expired_names({"name": "a"}, [vm("a", expired=True), vm("a", id="2")], 0) == []


@pytest.mark.parametrize(
    ("when_busy", "check_mode", "others", "given"),
    [
        ("evict", False, [], "evict"),
        ("evict", False, ["twin"], "fail"),
        ("wait", False, [], "fail"),
        ("wait", True, [], "evict"),
        ("wait", True, ["twin"], "fail"),
        ("fail", True, [], "fail"),
    ],
)
def test_the_module_may_evict_only_what_was_emptied(when_busy, check_mode, others, given):
    variables = {"gpu_vm_when_busy": when_busy, "gpu_vm_results": ["/data"], "gpu_vm_results_dir": "out"}
    found = rules.Found(vm("a", id="first"), {"host": "a"}, 1 + len(others), others)
    plan = [{"id": vm_id, "impact": ["destructive"]} for vm_id in ("first", *others)]

    assert rules.judge_change(rules.declared(settings(HOST | variables)), found, plan, check_mode).when_busy == given


@pytest.mark.parametrize(("lacking", "is_emptied"), [([], True), (["allow_replace"], False), (["approval"], False)])
def test_a_vm_is_emptied_only_if_nothing_but_its_work_is_in_the_way(lacking, is_emptied):
    plan = [{"id": "1", "impact": ["destructive"], "needs": ["when_busy", *lacking], "needs_when_idle": lacking}]

    change = rules.judge_change(rules.declared(settings(HOST)), rules.Found(vm("a"), {"host": "a"}, 1), plan, False)

    assert (change.takes_vm_away, change.empties) == (True, is_emptied)


def test_under_awx_results_must_go_to_a_mounted_volume():
    job = {"JOB_ID": "7", "AWX_HOST": "https://awx.example.com"}
    Archive(Path("/results")).require_lasting({})
    Archive(Path("/dev/shm/results")).require_lasting(job)
    for directory, environment in (("/results", job), ("/dev/shm/job/out", {"AWX_PRIVATE_DATA_DIR": "/dev/shm/job"})):
        with pytest.raises(FleetError, match="would vanish with the job"):
            Archive(Path(directory)).require_lasting(environment)


@pytest.mark.parametrize(
    "environment", [{"JOB_ID": "7"}, {"JOB_ID": "7", "AWX_HOST": " "}, {"AWX_PRIVATE_DATA_DIR": " "}]
)
def test_results_and_the_journal_agree_on_what_is_not_awx(environment):
    assert not under_awx(environment)
    Archive(Path("/results")).require_lasting(environment)


@pytest.mark.parametrize(
    ("options", "several", "expected"),
    [
        ({"create_before_destroy": "yes"}, False, True),
        ({"create_before_destroy": "false"}, False, False),
        ({}, True, True),
        ({"create_before_destroy": True, "state": "absent"}, True, False),
    ],
)
def test_the_old_vm_is_looked_at_again_whenever_it_outlasts_a_boot(options, several, expected):
    declared = rules.declared(settings(HOST | {f"gpu_vm_{name}": value for name, value in options.items()}))
    found, plan = rules.Found(vm("a"), {"host": "a"}, 1 + several), [{"id": "1", "impact": ["destructive"]}]

    assert rules.judge_change(declared, found, plan, False).successor_first is expected


def test_only_a_running_vm_that_was_handed_over_is_contacted():
    assert rules.in_use("a", [vm("a", handed_over=False), vm("b")]) is None
    statuses = ("ready", "stopped", "failed", "pending", "terminating")
    assert [status for status in statuses if rules.has_address(vm("a", status=status))] == ["ready"]


def test_a_replacement_gets_its_own_host_key_and_keeps_the_users_options():
    old = rules.ssh_options("lyceum", "old", "/keys/known hosts", "-J bastion")
    new = rules.ssh_options("lyceum", "new -oProxyCommand=x", None, old)

    assert new.startswith("-J bastion -o HostKeyAlias=gpufleet-lyceum-new--oProxyCommand-x -o ")
    assert "old" not in new


def test_results_arrive_whole_in_small_parcels_and_a_difference_is_noticed(tmp_path):
    source, archive = tmp_path / "vm", Archive(tmp_path / "saved")
    contents = {"big": os.urandom(2500), "empty": b"", "a b/{{ c }}\n": b"odd", "exact": b"x" * 1000}
    for name, data in contents.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(data)

    def read(step, **options):
        return disk.read({"step": step, "paths": [str(source)], **options}, Deadline(10))

    listing = read("hash")
    archive.begin()
    for pieces in parcels(listing["files"], limit=1000):
        parcel = Path(read("pack", pieces=pieces, owner=os.getuid())["parcel"])
        assert parcel.stat().st_size <= 1000
        archive.unpack(parcel, pieces)
        parcel.unlink()
    archive.seal(listing, listing["files"])
    archive.require_current(read("list"))
    assert {name: archive.path_of(disk.encoded(f"{source}/{name}")).read_bytes() for name in contents} == contents

    (source / "late").touch()
    with pytest.raises(FleetError, match="late changed after the copy"):
        archive.require_current(read("list"))
    archive.path_of(disk.encoded(f"{source}/exact")).write_bytes(b"y" * 1000)
    with pytest.raises(FleetError, match="exact does not match"):
        archive.seal(listing, listing["files"])


@pytest.mark.parametrize("name", ["/../x", "x", "/a/%2E%2E/b", "//etc/x"])
def test_a_name_cannot_lead_out_of_the_copy(tmp_path, name):
    with pytest.raises(FleetError, match="impossible name"):
        Archive(tmp_path).path_of(name)


def test_only_a_link_to_data_outside_the_results_is_unsaved(tmp_path):
    results, elsewhere = tmp_path / "data", tmp_path / "data2"
    for path in (results / "run/7", results / ".venv/pyvenv.cfg", elsewhere / "model", elsewhere / "python3.12"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (results / ".venv/bin").mkdir()
    links = {
        "last": "run/7",
        "model": "../data2/model",
        "by-way-of": "model",
        "dangling": "/nowhere",
        "shell": "/bin/sh",
        ".venv/bin/python": elsewhere / "python3.12",
        ".venv/weights": elsewhere / "model",
    }
    for name, target in links.items():
        (results / name).symlink_to(target)

    listing = disk.read({"step": "list", "paths": [str(results)]}, Deadline(30))

    lost = ("model", "by-way-of", ".venv/weights")
    assert listing["unsaved"] == {str(results / name): str(elsewhere / "model") for name in lost}


def test_a_name_that_only_begins_like_the_systems_is_data():
    targets = (
        "/usr/lib64/a.so",
        "/usr/local/cuda-12.8/bin",
        "/librispeech/ckpt",
        "/cuda-runs/7",
        "/binned",
        "/sysid/a",
    )

    assert [each for each in targets if disk.SOFTWARE.match(each)] == list(targets[:2])
