"""A host that is a whole Slurm cluster, with Debian's real controller and node daemon."""

from __future__ import annotations

from ..system import wait_until
from .image import Image
from .machine import Host

IMAGE = Image("slurm", ("slurmctld", "slurmd", "slurm-client", "munge"))
SETTINGS = """\
ClusterName=lab
SlurmctldHost={0}(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName={0} NodeAddr=127.0.0.1 CPUs=1
PartitionName=gpu Nodes=ALL Default=YES
"""


def files(name: str) -> dict[str, str]:
    # Slurm 22.05 wants a plugin for control groups even if nothing uses it, and that for version 2 wants the kernel's.
    return {"etc/slurm/slurm.conf": SETTINGS.format(name), "etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n"}


def state(host: Host) -> str:
    """The node's state and reason, as sinfo shows them."""
    return host.run("sinfo --noheader --format '%T %E' || :").strip()


def submit(host: Host) -> None:
    wait_until(lambda: state(host).startswith("idle"), "Slurm's node to be idle")
    host.run("cd /tmp && sbatch --wrap 'sleep infinity'")
    wait_until(lambda: host.run("pgrep -f 'slurmstepd: .[0-9]' || :"), "the job to start")
