"""Hosts that manage packages as Enterprise Linux does: real dnf and rpm on the Debian base, under another name."""

from __future__ import annotations

import os
from pathlib import Path

from ..commands import run, write_tree
from .image import Image

KERNEL_VERSION = "5.14.0-503.el"
KERNEL = f"{KERNEL_VERSION}.{os.uname().machine}"


def _customise(root: Path) -> None:
    # rpm names kernel packages after the release, and a container's own release has another shape.
    source = f"""
        #include <string.h>
        #include <sys/syscall.h>
        #include <sys/utsname.h>
        #include <unistd.h>
        int uname(struct utsname *name) {{
            int status = syscall(SYS_uname, name);
            strcpy(name->release, "{KERNEL}");
            return status;
        }}"""
    write_tree(root, {"tmp/uname.c": source})
    run("gcc", "-std=gnu11", "-shared", "-fPIC", "-o", root / "usr/lib/lab-uname.so", root / "tmp/uname.c")
    (root / "tmp/uname.c").unlink()
    files = {
        "etc/ld.so.preload": "/usr/lib/lab-uname.so\n",
        # Debian keeps the database in root's home.
        "etc/rpm/macros": "%_dbpath /var/lib/rpm\n",
        "etc/dnf/vars/releasever": "9\n",
        "etc/dnf/plugins/local.conf": "[main]\nenabled = 0\n",
        "etc/dnf/plugins/versionlock.conf": "[main]\nenabled = 1\nlocklist = /etc/dnf/plugins/versionlock.list\n",
        "etc/dnf/plugins/versionlock.list": "",
    }
    write_tree(root, files)
    run("chroot", root, "rpmdb", "--initdb")


IMAGE = Image("enterprise", ("dnf", "dnf-plugins-core", "rpm", "gnupg"), _customise)


def own_files(release: int, url: str) -> dict[str, str]:
    """What makes the image Rocky Linux, with its repositories at `url`. A stock host lacks the one that has dkms."""
    return {
        "usr/lib/os-release": f'ID="rocky"\nVERSION_ID="{release}.1"\nPLATFORM_ID="platform:el{release}"\n',
        "etc/yum.repos.d/baseos.repo": repository_text("baseos", f"{url}/baseos"),
        "etc/yum.repos.d/tools.repo": repository_text("tools", f"{url}/tools"),
    }


def repository_text(name: str, url: str) -> str:
    return f"[{name}]\nname={name}\nbaseurl={url}\ngpgcheck=0\n"
