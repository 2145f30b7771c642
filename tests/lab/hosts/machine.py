"""One host: systemd in a container, with its own network address, filesystem and control group."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path

from .. import cuda, quick, system
from ..commands import FILES, run, write_tree
from ..system import LabError, wait_until
from .image import USER, own_files

BRIDGE = "lab0"
GATEWAY = "10.77.0.1"
REBOOT_STATUS = 133


class Host:
    connect_seconds = 2

    def __init__(self, name: str, number: int, directory: Path, image: Path, sockets: Path) -> None:
        self.name = name
        self.address = f"10.77.0.{number}"
        self.known_hosts = image / "known_hosts"
        self._number = number
        self._image = image
        self._directory = directory / f"{name}-{number}"
        self._log = directory / f"{name}-{number}.log"
        self._root = self._directory / "root"
        self._network = self._directory / "network"
        self._cgroups = [parent / f"gpufleet-lab-{os.getpid()}-{number}" for parent in _own_cgroups()]
        self._ssh_options = [
            *("-F", "/dev/null", "-o", f"UserKnownHostsFile={self.known_hosts}", "-o", "IdentitiesOnly=yes"),
            *("-o", "ControlMaster=auto", "-o", "ControlPersist=30s", "-o", f"ControlPath={sockets}/%h"),
        ]
        self._cleanup = contextlib.ExitStack()
        self._binds: list[str] = []
        self._power = threading.Lock()
        self._switched_off = False

    @property
    def variables(self) -> dict[str, object]:
        """How Ansible reaches the host, as a user who needs sudo."""
        return {
            "ansible_host": self.address,
            "ansible_user": USER,
            "ansible_ssh_private_key_file": str(self._image / "key"),
            "ansible_ssh_args": shlex.join(self._ssh_options),
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
        }

    def run(self, command: str) -> str:
        """Run a shell command as root, and return its output. A failure raises LabError."""
        patience = f"ConnectTimeout={self.connect_seconds}"
        login = ("-i", self._image / "key", "-o", "BatchMode=yes", "-o", patience, f"{USER}@{self.address}")
        return run("ssh", *self._ssh_options, *login, shlex.join(["sudo", "sh", "-c", command]), timeout=120)

    def start_job(self, holds_device: bool = True, listed: bool = True) -> int:
        """Start GPU work, and return its pid. The flags choose which of the two signs of work it gives."""
        listing = "echo $$$$ > /run/lab-job/pid; " if listed else ""
        job = f"{listing}exec sleep infinity {'< /dev/nvidia0' if holds_device else ''}"
        self.run(f"systemd-run --collect --unit=lab-job -p Type=exec -p RuntimeDirectory=lab-job sh -c '{job}'")
        pid = int(self.run("systemctl show --value -p MainPID lab-job"))
        wait_until(lambda: self.run(f"cat /proc/{pid}/comm") == "sleep\n", f"the job on {self.name} to start")
        return pid

    def stop_job(self) -> None:
        self.run("systemctl stop lab-job")

    def plant(self, faults: Mapping[str, int], until: str = "") -> None:
        """Give GPUs some of lab.cuda's faults, for good or `until` a "reset" or a "reboot"."""
        name = f"faults-until-{until}" if until else "faults"
        wrapper = shlex.quote((FILES / "nvidia-smi-with-reset").read_text())
        self.run(f"printf %s {wrapper} > /usr/local/bin/nvidia-smi && chmod +x /usr/local/bin/nvidia-smi")
        # /run is empty after a boot.
        link = f"ln -sf /run/lab-{name} /etc/lab/{name} && " if until else ""
        self.run(f"{link}printf %s {shlex.quote(cuda.fault_lines(faults))} > /etc/lab/{name}")

    def add_nvswitches(self, count: int) -> None:
        self.run(f"yes '0680 22a3' | head -n {count} > /etc/lab/pci && lab-pci")

    def boot_id(self) -> str:
        return self.run("cat /proc/sys/kernel/random/boot_id").strip()

    def packages(self) -> dict[str, str]:
        """The version of each installed NVIDIA package."""
        listing = self.run("dpkg-query -W -f '${db:Status-Status} ${Package} ${Version}\\n'")
        rows = (line.split() for line in listing.splitlines() if line.startswith("installed "))
        return {name: version for _status, name, version in rows if "nvidia" in name or "cuda" in name}

    def holds(self) -> set[str]:
        return set(self.run("apt-mark showhold").split())

    def cpu_seconds(self) -> float:
        """What all the host's processes have used since it booted."""
        [statistics] = (path for cgroup in self._cgroups if (path := cgroup / "cpu.stat").exists())
        return int(dict(line.split() for line in statistics.read_text().splitlines())["usage_usec"]) / 1e6

    def written(self) -> dict[str, tuple[int, int]]:
        """The time and size of each file that the host has written, apart from what a login writes."""
        layer = self._directory / "upper"
        noise = ("home/", "var/log/journal/", "var/log/wtmp", "var/log/lastlog", "var/lib/systemd/")
        files = {str(path.relative_to(layer)): path.lstat() for path in layer.rglob("*") if not path.is_dir()}
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in files.items() if not name.startswith(noise)}

    def start(
        self, files: Mapping[str, str | bytes], original: Host | None = None, compiled_code: Path | None = None
    ) -> None:
        """With `original`, a host of the same image, the disk starts as a copy of that one's."""
        self._mount_root(original)
        if compiled_code:
            self._binds.append(f"--bind={compiled_code}:/run/lab-compiled")
            [python] = (self._root / "etc").glob("python3.*")
            files = {**files, **quick.host_files(python.name)}
            # An empty file masks one. None has work in a container, and each package's reload starts them all.
            generators = (self._root / "usr/lib/systemd/system-generators").iterdir()
            files |= {f"etc/systemd/system-generators/{each.name}": "" for each in generators}
        write_tree(self._root, {**self._own_files(), **files})
        self._plug_in()
        self._cleanup.callback(self._remove_cgroups)
        self._boot()
        watcher = threading.Thread(target=self._boot_again_on_request, daemon=True)
        watcher.start()
        self._cleanup.callback(self._switch_off, watcher)
        wait_until(self._answers, f"{self.name} to answer over SSH (see {self._log})", interval=0.2)
        if compiled_code:
            # Python compiles the new file now, and not while a test watches what is written.
            self.run("python3 -c pass")

    def stop(self) -> None:
        self._cleanup.close()

    def _own_files(self) -> dict[str, str | bytes]:
        return {
            **own_files(self._image, self.name),
            "usr/lib/libcuda.so.1": cuda.library().read_bytes(),
            "usr/local/sbin/lab-pci": (FILES / "lab-pci").read_text(),
            "etc/systemd/system/lab-gpu.service.d/pci.conf": "[Service]\nExecStartPre=/usr/local/sbin/lab-pci\n",
        }

    def _mount_root(self, original: Host | None) -> None:
        run("mount", "--mkdir", "-t", "tmpfs", "lab", self._directory)
        self._cleanup.callback(run, "umount", "--lazy", self._directory)
        upper, work = self._directory / "upper", self._directory / "work"
        for path in (upper, work, self._root):
            path.mkdir(mode=0o755)
        if original:
            run("cp", "--archive", f"{original._directory}/upper/.", upper)
        layers = f"lowerdir={self._image / 'root'},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "lab", self._root)

    def _plug_in(self) -> None:
        self._network.touch()
        run("unshare", f"--net={self._network}", "true")
        # With a fixed hardware address, a neighbour's cache never points at a host that is gone.
        cable, hardware = f"lab-{self._number}", f"02:77:00:00:00:{self._number:02x}"
        peer = ("peer", "name", "eth0", "address", hardware, "netns", self._network)
        run("ip", "link", "add", cable, "master", BRIDGE, "up", "type", "veth", *peer)
        self._cleanup.callback(run, "ip", "link", "delete", cable)
        inside = f"ip link set lo up && ip address add {self.address}/24 dev eth0 && ip link set eth0 up"
        run("nsenter", f"--net={self._network}", "sh", "-c", inside)

    def _boot(self) -> None:
        self._remove_cgroups()
        for cgroup in self._cgroups:
            cgroup.mkdir()
        join = "".join(f"echo $$ > {shlex.quote(str(cgroup))}/cgroup.procs && " for cgroup in self._cgroups)
        container = [
            *("systemd-nspawn", "--quiet", "--boot", f"--directory={self._root}", f"--machine=lab-{self._number}"),
            *("--register=no", "--keep-unit", f"--network-namespace-path={self._network}", "--resolv-conf=off"),
            *("--timezone=off", "--link-journal=no", "--console=pipe", "--capability=CAP_NET_ADMIN"),
            *self._binds,
        ]
        self._process: subprocess.Popen[bytes] = system.start(
            ["sh", "-c", f'{join}exec "$@"', "sh", *container],
            log=self._log,
            env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
            death_signal=signal.SIGTERM,
        )

    def _boot_again_on_request(self) -> None:
        while self._process.wait() == REBOOT_STATUS:
            with self._power:
                if self._switched_off:
                    return
                self._boot()

    def _switch_off(self, watcher: threading.Thread) -> None:
        with self._power:
            self._switched_off = True
        system.stop(self._process, grace=20)
        watcher.join()

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise LabError(f"{self.name} did not boot: {self._log.read_text()[-2000:]}")
        with contextlib.suppress(LabError):
            return self.run("echo ready") == "ready\n"
        return False

    def _remove_cgroups(self) -> None:
        def removed() -> bool:
            with contextlib.suppress(OSError):
                for cgroup in self._cgroups:
                    for path, _folders, _files in os.walk(cgroup, topdown=False):
                        os.rmdir(path)
            return not any(cgroup.exists() for cgroup in self._cgroups)

        wait_until(removed, f"the last process of {self.name} to end", timeout=20)


def _own_cgroups() -> list[Path]:
    """This process's groups in the hierarchies that systemd uses: two on a hybrid machine, else one."""
    top = Path("/sys/fs/cgroup")
    mounts = {"": top / "unified", "name=systemd": top / "systemd"} if (top / "unified").exists() else {"": top}
    memberships = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [mounts[controller] / path.lstrip("/") for _id, controller, path in memberships if controller in mounts]
