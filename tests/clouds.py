"""The five VM clouds' stand-ins together, with the modules run in this process."""

import contextlib
import os

from driver import run_module
from lab.aws.identity import ACCOUNT, REGION
from lab.aws.service import Aws
from lab.crusoe.catalog import PROJECT_ID
from lab.crusoe.service import Crusoe
from lab.lambda_ai import Lambda
from lab.lyceum.service import Lyceum
from lab.verda import Verda
from vm_driver import PUBLIC_KEY

# Each cloud's type with eight H100s.
H100 = {"verda": "8H100.80S.176V", "lambda": "gpu_8x_h100_sxm5", "ec2": "p5.48xlarge"}


class Clouds(contextlib.ExitStack):
    def __init__(self, directory, monkeypatch):
        super().__init__()
        services = (Aws(), Verda(), Lambda(), Lyceum(), Crusoe())
        self.aws, self.verda, self.lambda_ai, self.lyceum, self.crusoe = map(self.enter_context, services)
        self.books = {"verda": self.verda, "lambda": self.lambda_ai, "ec2": self.aws.launches}
        self.books |= {"lyceum": self.lyceum, "crusoe": self.crusoe}
        self.logs = self.books | {"ec2": self.aws}
        for name in [name for name in os.environ if name.startswith(("AWS_", *map(str.upper, self.books)))]:
            monkeypatch.delenv(name)
        environment = ACCOUNT.environment | {"AWS_REGION": REGION, "AWS_ENDPOINT_URL": self.aws.url}
        environment |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(directory), "no_proxy": "*"}
        for service in services[1:]:
            environment |= service.environment
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        self.aws.ec2.settings.prices["p5.48xlarge"] = 55.04
        self.own = {name: {"ssh_port": self.books[name].ssh_port} for name in ("verda", "lambda", "crusoe")}
        self.own |= {"ec2": {"ssh_port": self.aws.admit_ssh()}, "lyceum": {}}
        self.own["crusoe"]["crusoe_project"] = PROJECT_ID
        self.owner = {"fleet": "research", "journal": str(directory / "journal")}
        self.options = self.owner | {"name": "train-01", "ssh_public_key": PUBLIC_KEY, "gpus": "8 x H100"}
        self.options |= {"settle_timeout": 0.5, "wait_timeout": 20}

    def on(self, provider, check=False, **options):
        return run_module(f"{provider}_vm", self.options | self.own[provider] | options, check)

    def place(self, check=False, providers=("verda", "lambda", "ec2", "lyceum", "crusoe"), **options):
        sellers = {"providers": list(providers), "provider_options": self.own}
        return run_module("_placed_vm", self.options | sellers | options, check)

    def held(self):
        """The provider of each VM that bills."""
        return [name for name, books in self.books.items() for _vm in books.live_vms()]

    def creates(self, provider):
        return self.logs[provider].calls("RunInstances" if provider == "ec2" else "create_vm")
