"""One real node, from its cable to its kubelet."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from lab import system
from lab.cluster import programs
from lab.commands import run, write_tree
from lab.nodes import cgroups, supplies
from lab.system import LabError

FILES = Path(__file__).with_name("files")
BRIDGE = "lab-nodes"
GATEWAY = "10.200.0.1"


class RealNode:
    """`pem` is the node's certificate and key, both as a client and as a server."""

    def __init__(self, name: str, number: int, directory: Path, pem: Path, ca_file: Path) -> None:
        self.name = name
        self._number, self._directory, self._pem, self._ca_file = number, directory, pem, ca_file
        self._address, self._pod_subnet = f"10.200.0.{number}", f"10.244.{number}.0/24"
        self._cleanup = contextlib.ExitStack()

    def start(self, kubeconfig: str, labels: Mapping[str, str], gpu_reports: list[str]) -> None:
        """`gpu_reports` has what nvidia-smi prints with one GPU, with two, and so on up to all of the node's."""
        reports = {f"gpus/{count}.xml": report for count, report in enumerate(gpu_reports, 1)}
        write_tree(self._directory, {"kubeconfig": kubeconfig, **self._configuration(), **reports})
        network = self._plug_in()
        groups = cgroups.create(f"gpufleet-lab-{os.getpid()}-node-{self._number}")
        self._cleanup.callback(cgroups.remove, groups)
        tools = supplies.runtime() / "usr"
        join = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs"; shift; done; shift; exec "$@"'
        command = [
            *("nsenter", f"--net={network}"),
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"),
            # After the fork, so that the groups hold no process which the node cannot see and move.
            *("sh", "-ec", join, "sh", *groups, "--", "unshare", "--cgroup"),
            *("sh", FILES / "boot.sh", f"--node-ip={self._address}"),
            f"--node-labels={','.join(f'{key}={value}' for key, value in labels.items())}",
        ]
        environment = {
            "PATH": f"{tools}/bin:{tools}/sbin:{programs.directory()}:/usr/bin:/bin:/usr/sbin:/sbin",
            "NODE_NAME": self.name,
            "IMAGE_ARCHIVE": str(supplies.image_archive()),
            "V1_HIERARCHIES": " ".join(cgroups.v1_hierarchies()),
        }
        # Its containers and mounts end with its first process.
        node = system.running(command, log=self._directory / "boot.log", env=environment, cwd=self._directory, grace=0)
        self._process = self._cleanup.enter_context(node)

    def stop(self) -> None:
        self._cleanup.close()

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise LabError(f"the node {self.name} ended:\n{self.logs()}")

    def logs(self) -> str:
        return "\n".join(f"{log.name}:\n{log.read_text()[-2500:]}" for log in sorted(self._directory.glob("*.log")))

    def _plug_in(self) -> Path:
        network, cable = self._directory / "network", f"lab-node-{self._number}"
        network.touch()
        run("unshare", f"--net={network}", "true")
        self._cleanup.callback(run, "umount", "--lazy", network)
        run("ip", "link", "add", cable, "master", BRIDGE, "up", "type", "veth", "peer", "eth0", "netns", network)
        self._cleanup.callback(run, "ip", "link", "delete", cable)
        inside = (
            f"ip link set lo up; ip address add {self._address}/24 dev eth0; ip link set eth0 up; "
            f"ip route add default via {GATEWAY}"
        )
        run("nsenter", f"--net={network}", "sh", "-ec", inside)
        run("ip", "route", "replace", self._pod_subnet, "via", self._address)
        return network

    def _configuration(self) -> dict[str, str]:
        bridge = {
            "type": "bridge",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "subnet": self._pod_subnet},
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(self._ca_file)}},
            "tlsCertFile": str(self._pem),
            "tlsPrivateKeyFile": str(self._pem),
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "nodeStatusUpdateFrequency": "1s",
            "resolvConf": "",
            # The machine is shared: leave its kernel settings, firewall, folders and full disk alone.
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "50Mi"},
        }
        unused = [f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
        containerd = f"""version = 2
disabled_plugins = {json.dumps(["io.containerd.internal.v1.opt", *unused])}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{supplies.IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true  # root may lack CAP_SYS_RESOURCE
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{supplies.runtime()}/usr/lib/cni"
conf_dir = "{self._directory}/cni"
"""
        return {
            "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}),
            "kubelet.json": json.dumps(kubelet),
            "containerd.toml": containerd,
        }
