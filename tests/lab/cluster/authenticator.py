"""Stands in for the authenticator that EKS, AKS or GKE puts behind its API server."""

from __future__ import annotations

import json
from collections.abc import Callable

from lab.aws.identity import ACCOUNT, verify_eks_token
from lab.cluster.audit import PRODUCT_GROUP
from lab.web import Reply, Request, json_reply


class Authenticator:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self.reset()

    def reset(self) -> None:
        # The API server remembers any accepted token for 10 s, which no flag changes. Expiry can show that late.
        self.token_lifetime: float = 900
        self.verifier: Callable[[str], bool] | None = None  # set while the cluster is on AKS or GKE
        self.accepted: list[str] = []
        self.refusals: list[str] = []

    def answer(self, request: Request) -> Reply:
        review = json.loads(request.body)
        token = review["spec"]["token"]
        try:
            if self.verifier:
                if not self.verifier(token):
                    raise ValueError("the token is not a live one for this cluster")
            elif verify_eks_token(token, self._cluster, self.token_lifetime) != ACCOUNT:
                raise ValueError("the identity has no access entry")
        except ValueError as error:
            self.refusals.append(str(error))
            return json_reply({**review, "status": {"authenticated": False}})
        self.accepted.append(token)
        user = {"username": "service-principal" if self.verifier else ACCOUNT.arn, "groups": [PRODUCT_GROUP]}
        return json_reply({**review, "status": {"authenticated": True, "user": user}})
