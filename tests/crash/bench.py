"""One case's own stand-ins and journal, so that many cases can run at once."""

import contextlib
import itertools
import os
import shutil
from functools import cached_property

from lab import lambda_ai, verda
from lab.aws.service import Aws
from lab.azure import catalog as azure_catalog
from lab.azure.service import Azure
from lab.cluster.gateway import Gateway
from lab.crusoe import signing
from lab.crusoe.service import Crusoe
from lab.fleet import CLUSTER
from lab.google.service import Google
from lab.lyceum.catalog import API_KEY
from lab.lyceum.service import Lyceum

_numbers = itertools.count(1)


class Bench(contextlib.ExitStack):
    """Each part starts when it is first asked for. Only the cluster is shared, so what goes into it carries `name`."""

    def __init__(self, lab, on_cluster, lagging):
        super().__init__()
        # The promise holds for a lag that is shorter than this. With no lag, it is only time spent waiting.
        self.settle_timeout = 60 if lagging else 1
        self.lab, self.name = lab, f"c{next(_numbers)}x"
        self.cluster = lab.cluster(CLUSTER) if on_cluster else None
        self.directory = lab.directory / self.name
        self.directory.mkdir()
        self.callback(shutil.rmtree, self.directory)
        self.services = []
        self._secrets = [Aws.account.secret_key, API_KEY, signing.SECRET_KEY, azure_catalog.SECRET]
        self._secrets += [
            "lab-entra-",
            "k8s-aws-v1.",
            "PRIVATE KEY",
            "lab-google-",
            verda.SECRET,
            verda.JUPYTER_TOKEN,
            lambda_ai.API_KEY,
        ]
        # Karpenter launches its machines in the lab's own books.
        self.aws = self._start(Aws(lab.aws.ec2 if on_cluster else None))
        self.aws.eks_clusters |= lab.aws.eks_clusters
        self.environment = {
            "AWS_ENDPOINT_URL": self.aws.url,
            "GPUFLEET_JOURNAL": self.aws.add_bucket(f"journal-{self.name}"),
            "SSL_CERT_FILE": os.devnull,  # no public authority is needed, and reading them all is slow
        }
        if self.cluster:
            self.gateway = self._start(Gateway(self.cluster, self.directory / "kubeconfig"))
            self.environment["K8S_AUTH_KUBECONFIG"] = self.gateway.kubeconfig
            self._secrets += [self.cluster.token, self.cluster.client_pem.read_text().splitlines()[1]]

    @cached_property
    def lyceum(self):
        return self._start_cloud(Lyceum())

    @cached_property
    def crusoe(self):
        return self._start_cloud(Crusoe())

    @cached_property
    def verda(self):
        return self._start_cloud(verda.Verda())

    @cached_property
    def lambda_ai(self):
        return self._start_cloud(lambda_ai.Lambda())

    @cached_property
    def azure(self):
        return self._start_cloud(Azure())

    @cached_property
    def google(self):
        return self._start_cloud(Google())

    def secrets_in(self, text):
        return [secret for secret in self._secrets if secret in text]

    def journal(self):
        return b"".join(self.aws.moto.objects(f"journal-{self.name}").values()).decode()

    def _start(self, service):
        self.services.append(self.enter_context(service))
        return service

    def _start_cloud(self, service):
        self.environment |= self._start(service).environment
        return service
