"""Runs the VM modules without Ansible around them, for tests that need hundreds of runs."""

import base64
import multiprocessing
import shutil
import time

from driver import run_module, succeeded
from lab.crusoe.catalog import OTHER_PROJECT_ID, PROJECT_ID
from lab.lyceum.catalog import OTHER_API_KEY

PUBLIC_KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(32)).decode() + " test"
LISTING_OPTIONS = ("fleet", "journal", "api_url", "ssh_port", "crusoe_project")
FORK = multiprocessing.get_context("fork")


def idle(vm_id):
    return {"id": vm_id, "checked_at": time.time(), "work": []}


def actions(result):
    return [step["action"] for step in result["plan"]]


class Driver:
    """One provider's stand-in, a journal, and the options that differ between providers."""

    def __init__(self, provider, service, journal):
        self.provider, self.service, self.journal = provider, service, journal
        self.options = {"fleet": "research", "name": "train-01", "journal": str(journal), "api_url": service.url}
        self.options |= {"ssh_public_key": PUBLIC_KEY, "settle_timeout": 0.3, "wait_timeout": 20}
        if provider == "lyceum":
            self.small, self.large = "l40s", "h100"
            self.other_account = {"api_key": OTHER_API_KEY}
        else:
            self.small, self.large = "l40s-48gb.1x", "h100-80gb-sxm-ib.8x"
            self.other_account = {"crusoe_project": OTHER_PROJECT_ID}
            self.options |= {"location": "us-east1-a", "ssh_port": service.ssh_port, "crusoe_project": PROJECT_ID}
        self.options["hardware_profile"] = self.small
        self.reset()

    def reset(self):
        self.service.reset()
        self.lose_journal()
        self.take_to_boot(0)

    def take_to_boot(self, seconds):
        setattr(self.service.settings, "boot_seconds" if self.provider == "lyceum" else "operation_seconds", seconds)

    def stock_key(self, profile):
        return (profile, "on-demand") if self.provider == "lyceum" else profile

    def lose_journal(self):
        shutil.rmtree(self.journal, ignore_errors=True)

    def live_ids(self):
        return [vm.id for vm in self.service.live_vms()]

    def run(self, check=False, **options):
        """The module's result, with `msg` only if it failed."""
        return run_module(f"{self.provider}_vm", self.options | options, check)

    def converge(self, **options):
        return succeeded(self.run(**options))

    def info(self, **options):
        """The info module's result, with `msg` only if it failed."""
        shared = {name: value for name, value in self.options.items() if name in LISTING_OPTIONS}
        return run_module(f"{self.provider}_vm_info", shared | options)

    def list(self, **options):
        return succeeded(self.info(**options))["vms"]

    def process(self, **options):
        """A run in a process of its own, not yet started. It exits with 0 if it succeeds."""
        return FORK.Process(target=self.converge, kwargs=options)

    def run_killed(self, moment, nth, **options):
        """SIGKILL a run `before` or `after` the provider acts on its nth call. False if it made fewer calls."""
        process = self.process(**options)
        plant = getattr(self.service, moment)
        hook = plant(None, lambda _call: process.kill(), nth=nth, **({"lose": True} if moment == "before" else {}))
        process.start()
        process.join()
        self.service.clear_faults()
        return bool(hook.fired)
