"""What a run prints with Ansible's stock callback, and whether the commands in its summary work."""

import re
import shlex

import manual
import pytest
import yaml
from fleets import CONFIRMED, TEARDOWN, eks_fleet, succeeded

POOL = {"reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 2}}


def commands(run):
    summary = run.stdout.partition("TASK [Summary]")[2]
    return [shlex.split(line) for line in re.findall(r"^ +ansible-playbook (.*)", summary, re.M)]


def test_the_readmes_fleet_is_built_summed_up_and_then_takes_sixty_lines(ansible, aws, cluster, host_lab, request):
    cluster.karpenter.install()
    host = host_lab.add("gpu01")
    request.addfinalizer(lambda: host_lab.remove(host))
    readme = next(block.data for block in manual.blocks("yaml") if block.name == "readme-1")
    sources = [readme, {"all": {"hosts": {"gpu01.example.com": host.variables | host_lab.variables}}}]

    built = succeeded(ansible.playbook("site.yml", sources))
    again = succeeded(ansible.playbook("site.yml", sources))

    [reservation] = aws.ec2.live_reservations()
    for run in (built, again):
        summary = run.stdout.partition("TASK [Summary]")[2]
        assert run.stdout.count("TASK [Summary]") == 1
        assert reservation.id in summary
        assert "Cost now: 3.00 USD an hour, 2,193 USD a month." in summary
        assert re.search(r"gpu01.example.com .* 580\.178\.04", summary)
        assert not re.search(r"\bwould\b|aks|cmk|gpu_vm|\bVM|gpu_stack|osmo", run.output)
    assert "Nothing changed." in again.stdout
    assert len(again.output.splitlines()) <= 60, again.output


def test_the_summarys_commands_work_as_printed(ansible, aws, cluster, tmp_path):
    cluster.karpenter.install()
    inventory, plan = tmp_path / "my fleet.yml", tmp_path / "plan.json"

    def follow(run):
        [[playbook, *arguments]] = (words for words in commands(run) if words[0] != "gpufleet.core.validate")
        return succeeded(ansible.playbook(playbook, [], *arguments))

    inventory.write_text(yaml.safe_dump(eks_fleet({"vision": POOL})))
    follow(
        succeeded(
            ansible.playbook("site.yml", inventory, "--check", "-t", "capacity", "-e", f"gpufleet_plan_file={plan}")
        )
    )
    assert len(aws.ec2.live_reservations()) == 1

    inventory.write_text(yaml.safe_dump(eks_fleet({"other": {}})))
    edited = succeeded(ansible.playbook("site.yml", inventory, "-t", "capacity"))
    assert "Still billing, and no longer declared" in edited.stdout
    torn_down = succeeded(ansible.playbook(TEARDOWN, inventory, *CONFIRMED))
    assert [words[0] for words in commands(torn_down)] == ["gpufleet.core.audit"]
    assert "Cost of these hosts now: nothing by the hour." in follow(edited).stdout
    assert aws.ec2.live_reservations() == []


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ({"eks_node_pools": {"vision": None, **POOL}}, "eks_node_pools.reservation stands where a pool's name belongs"),
        ({"eks_node_pools": None, "vision": POOL}, "'vision' beside it looks like a pool. Indent it"),
        ({"eks_node_pools": {"vision": {"instance_count": 2}}}, "It belongs under 'reservation'"),
    ],
)
def test_a_slip_of_indentation_is_named_once_with_its_host(ansible, host, advice):
    run = ansible.playbook("site.yml", {"eks_clusters": {"hosts": {"ml-east": host}, "vars": {"gpufleet_name": "a"}}})

    assert run.rc == 2
    assert run.output.count(advice) == 1, run.output
    assert "In the variables of ml-east" in run.output
    assert "Origin:" not in run.output
