"""A host with the real Docker, containerd and podman. The toolkit, CRI-O and the kernel log are stand-ins."""

from __future__ import annotations

import shlex

from .image import Image
from .machine import Host

IMAGE = Image("engines", ("podman", "crun", "containerd", "docker.io", "busybox-static"))
TEST_IMAGE = "localhost/glibc:1"

NVIDIA_CTK = """#!/usr/bin/python3
import glob, json, os, subprocess, sys
if sys.argv[1:3] != ["cdi", "generate"]:
    os.execv("/usr/bin/nvidia-ctk", sys.argv)
query = subprocess.run(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"], capture_output=True)
if query.returncode:
    sys.exit("failed to generate CDI spec: failed to initialize NVML")
library = "/usr/lib/libnvidia-ml.so."
mounts = {path: path for path in ("/usr/bin/nvidia-smi", library + "1", "/etc/lab/gpus", "/proc/driver")}
mounts[library + query.stdout.split()[0].decode()] = library + "1"
edits = {
    "deviceNodes": [{"path": path, "hostPath": "/dev/null"} for path in sorted(glob.glob("/dev/nvidia[0-9]*"))],
    "mounts": [{"containerPath": to, "hostPath": of, "options": ["ro", "bind"]} for to, of in mounts.items()],
}
for access in glob.glob("/proc/driver/nvidia/capabilities/gpu*/mig/**/access", recursive=True):
    number = open(access).read().split()[1]
    edits["deviceNodes"].append({"path": "/dev/nvidia-caps/nvidia-cap" + number, "hostPath": "/dev/null"})
# As the toolkit from 1.19.1 on, which Debian 12's podman cannot read.
is_new = "no-additional-gids-for-device-nodes" not in os.environ.get("NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS", "")
edits |= {"additionalGids": [44]} if is_new else {}
path = sys.argv[3].removeprefix("--output=")
os.makedirs(os.path.dirname(path), exist_ok=True)
with open(path, "w") as file:
    devices = [{"name": "all", "containerEdits": edits}]
    json.dump({"cdiVersion": "0.7.0" if is_new else "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}, file)
"""

NVIDIA_RUNTIME = """#!/usr/bin/python3
import json, os, sys
if "create" in sys.argv:
    path = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
    config = json.load(open(path))
    if "NVIDIA_VISIBLE_DEVICES=all" in config["process"]["env"]:
        for each in ("/usr/bin/nvidia-smi", "/usr/lib/libnvidia-ml.so.1", "/etc/lab/gpus", "/proc/driver"):
            config["mounts"].append({"destination": each, "source": each, "type": "bind", "options": ["ro", "bind"]})
    # A host is itself a container, and may not do these.
    config["linux"].pop("resources", None)
    config["linux"].pop("sysctl", None)
    json.dump(config, open(path, "w"))
arguments = [each for each in sys.argv[1:] if each != "--systemd-cgroup"]
if "create" in arguments:
    arguments.insert(arguments.index("create") + 1, "--no-new-keyring")
os.execv("/usr/bin/crun", ["crun", "--cgroup-manager=disabled", *arguments])
"""

CRIO = """#!/usr/bin/python3
import glob, json, os, sys, tomllib
if sys.argv[1:] == ["--version"]:
    sys.exit(print("crio version 1.33.0"))
runtime = {"runtimes": {}}
# A later file's setting wins, and so does its whole table for a runtime.
for path in sorted(glob.glob("/etc/crio/crio.conf.d/*")):
    given = tomllib.load(open(path, "rb")).get("crio", {}).get("runtime", {})
    runtime |= given | {"runtimes": runtime["runtimes"] | given.get("runtimes", {})}
if sys.argv[-1] != "config":
    os.execvp("sleep", ["sleep", "infinity"])
tables = {f".runtimes.{name}": table for name, table in runtime.pop("runtimes").items()}
for name, table in {"": runtime, **tables}.items():
    print(f"[crio.runtime{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items()), sep="\\n")
"""
# As its documents say: each start writes containerd's file anew, with the runtimes that are on the path.
K3S = """#!/usr/bin/python3
import glob, os, re, shutil, sys
if sys.argv[1:] == ["--version"]:
    sys.exit(print("k3s version v1.33.4+k3s1"))
if sys.argv[1:] == ["agent"]:
    os.execvp("sleep", ["sleep", "infinity"])
files = ["/etc/rancher/k3s/config.yaml", *sorted(glob.glob("/etc/rancher/k3s/config.yaml.d/*.yaml"))]
written = "".join(open(each).read() for each in files if os.path.exists(each))
defaults = re.findall(r"(?m)^default-runtime: (.+)", written)
runtimes = {"runc": "", **({"nvidia": path} if (path := shutil.which("nvidia-container-runtime")) else {})}
if defaults and defaults[-1] not in runtimes:
    sys.exit("default runtime was not found")
table = "plugins.'io.containerd.cri.v1.runtime'.containerd"
lines = ["version = 3", *([f"[{table}]", f'default_runtime_name = "{defaults[-1]}"'] if defaults else [])]
for name, program in runtimes.items():
    lines += [f"[{table}.runtimes.'{name}']", 'runtime_type = "io.containerd.runc.v2"']
    lines += [f"[{table}.runtimes.'{name}'.options]", f'BinaryName = "{program}"']
os.makedirs("/var/lib/rancher/k3s/agent/etc/containerd", exist_ok=True)
print(*lines, sep="\\n", file=open("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", "w"))
"""
FILES = {
    "/usr/local/bin/nvidia-ctk": NVIDIA_CTK,
    "/usr/bin/nvidia-container-runtime": NVIDIA_RUNTIME,
    "/usr/local/bin/dmesg": "#!/bin/sh\ncat /etc/lab/kernel-log\n",
    "/etc/lab/kernel-log": "",
    "/etc/containers/storage.conf": '[storage]\ndriver="vfs"\ngraphroot="/var/lib/pods"\nrunroot="/run/pods"\n',
    "/etc/containers/containers.conf": '[containers]\nkeyring=false\ncgroups="disabled"\ndefault_sysctls=[]\n',
}
DOCKER_SETTINGS = '{"storage-driver": "vfs", "iptables": false, "ip-forward": false, "bridge": "none"}\n'
CONTAINERD_SETTINGS = """# The site's own settings.
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"  # mirrored

[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""


def write(host: Host, files: dict[str, str]) -> None:
    """Scripts become executable."""
    modes = {path: "755" if text.startswith("#!") else "644" for path, text in files.items()}
    commands = (f"printf %s {shlex.quote(files[path])} | install -Dm{modes[path]} /dev/stdin {path}" for path in files)
    host.run(" && ".join(commands))


def equip(host: Host) -> None:
    """Start the engines with settings of a user's own, and give each an image that has only glibc and busybox."""
    settings = {"/etc/docker/daemon.json": DOCKER_SETTINGS, "/etc/containerd/config.toml": CONTAINERD_SETTINGS}
    host.run("systemctl stop docker.socket docker containerd; systemctl reset-failed")
    write(host, FILES | settings)
    host.run("systemctl start containerd docker || { journalctl -n 30 -u docker -u containerd; false; }")
    libraries = "$(ldd /bin/true | grep -o '/[^ ]*') /lib/*/libm.so.6 /lib/*/libdl.so.2 /lib/*/libpthread.so.0"
    host.run(
        f"tar -chf /tmp/root.tar /bin/busybox {libraries} /lib/*/librt.so.1 && "
        f"podman import /tmp/root.tar {TEST_IMAGE} && docker import /tmp/root.tar {TEST_IMAGE} && "
        f"docker save {TEST_IMAGE} | ctr --namespace k8s.io images import --snapshotter native -"
    )


def add_crio(host: Host) -> None:
    write(host, {"/usr/bin/crio": CRIO, "/etc/systemd/system/crio.service": "[Service]\nExecStart=/usr/bin/crio\n"})
    host.run("systemctl start crio")


def add_k3s(host: Host, name: str) -> None:
    """Start an agent of k3s or RKE2, from before NVIDIA's runtime was installed."""
    program, runtime = f"/usr/local/bin/{name}", "/usr/bin/nvidia-container-runtime"
    unit = f"[Service]\nExecStartPre={program} configure\nExecStart={program} agent\n"
    write(host, {program: K3S.replace("k3s", name), f"/etc/systemd/system/{name}-agent.service": unit})
    host.run(f"mv {runtime} /tmp/runtime; systemctl start {name}-agent; mv /tmp/runtime {runtime}")
