"""Puts a real SSH host behind each VM of a cloud's stand-in."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path
from typing import Self

from lab import cuda
from lab.commands import run
from lab.hosts import Host, HostLab, engines
from lab.lyceum.service import Lyceum, Vm
from lab.rented import Machine, Machines
from lab.web import Json

PORT = 2222
MODELS = {"h100": "NVIDIA H100 80GB HBM3", "l40s": "NVIDIA L40S"}
# A second server, since a VM has a host key of its own, while the lab's own logins expect the image's.
SERVER = f"""\
[Unit]
Wants=ssh.service
After=ssh.service

[Service]
ExecStart=/usr/sbin/sshd -D -p {PORT} -h /etc/ssh/vm_key -o PidFile=none -o PermitRootLogin=prohibit-password
KillMode=process
Restart=on-failure

[Install]
WantedBy=multi-user.target
"""
FIRST_BOOT = """
set -e
id {user} || useradd --create-home --shell /bin/bash {user}
usermod --password '*' {user}
echo '{user} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{user}
install -d -o {user} -m 700 ~{user}/.ssh
install -o {user} -m 600 /etc/lab/vm_login ~{user}/.ssh/authorized_keys
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/vm_key
systemctl enable --quiet --now vm-ssh
"""


class VmHosts:
    """While it is entered, a VM boots a host that only the requested key opens, and a termination wipes that host."""

    def __init__(self, cloud: Lyceum | Machines, host_lab: HostLab) -> None:
        self._cloud, self._host_lab = cloud, host_lab
        self._hosts: dict[str, Host] = {}
        # What the next VMs' image has: container engines, and a command of its own for the first boot.
        self.with_engines = False
        self.user_data = "true"
        # For each of the next VMs: the number in its GPU's UUID, and that GPU's faults.
        self.next_gpus: list[tuple[int, dict[str, int]]] = []

    def __enter__(self) -> Self:
        # In /tmp, since a socket's path must be short.
        self._scratch = tempfile.TemporaryDirectory(prefix="lab-vm-", dir="/tmp")
        self.directory = Path(self._scratch.name)
        self.known_hosts, self.results = self.directory / "known_hosts", self.directory / "results"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", self.directory / "key")
        self._hooks = self._cloud.on_boot, self._cloud.on_terminate
        self._cloud.on_boot, self._cloud.on_terminate = self._boot, self._wipe
        return self

    def __exit__(self, *_error: object) -> None:
        try:
            (self._cloud.clear if isinstance(self._cloud, Machines) else self._cloud.reset)()
        finally:
            self._cloud.on_boot, self._cloud.on_terminate = self._hooks
            self._scratch.cleanup()

    @property
    def variables(self) -> Json:
        """What a user would declare. The address, the port and the user must come from the product."""
        sharing = ("-o", "ControlMaster=auto", "-o", "ControlPersist=30s", "-o", f"ControlPath={self.directory}/%h")
        return {
            "gpu_vm_ssh_public_key": (self.directory / "key.pub").read_text().strip(),
            "gpu_vm_known_hosts": str(self.known_hosts),
            "gpu_vm_results_dir": str(self.results),
            "ansible_ssh_private_key_file": str(self.directory / "key"),
            "ansible_ssh_args": shlex.join(("-F", "/dev/null", "-o", "IdentitiesOnly=yes", *sharing)),
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }

    def host_of(self, vm: Vm | Machine) -> Host:
        return self._hosts[vm.id]

    def _boot(self, vm: Vm | Machine) -> tuple[str, int]:
        files = {"etc/systemd/system/vm-ssh.service": SERVER, "etc/lab/vm_login": f"{vm.public_key}\n"}
        if self.next_gpus:
            number, faults = self.next_gpus.pop(0)
            files["etc/lab/uuids"] = f"GPU-{number:08d}-0000-0000-0000-000000000000\n"
            files["etc/lab/faults"] = cuda.fault_lines(faults)
        model, image = (
            vm.model
            if isinstance(vm, Machine)
            else MODELS.get(vm.hardware_profile, f"NVIDIA {vm.hardware_profile.upper()}"),
            engines.IMAGE if self.with_engines else None,
        )
        host = self._hosts[vm.id] = self._host_lab.add(f"vm-{vm.id[:8]}", vm.gpu_count, model, image=image, files=files)
        if self.with_engines:
            engines.equip(host)
        host.run(FIRST_BOOT.format(user=self._cloud.user) + self.user_data)
        return host.address, PORT

    def _wipe(self, vm: Vm | Machine) -> None:
        self._host_lab.remove(self._hosts.pop(vm.id))
