"""`python get_token.py CLUSTER` is a kubeconfig's exec plugin, which signs a token as `aws eks get-token` does."""

from __future__ import annotations

import base64
import json
import sys
from datetime import UTC, datetime, timedelta

from botocore.session import Session

LIFETIME = timedelta(minutes=14)


def main(cluster: str) -> None:
    session = Session()
    session.set_config_variable("ignore_configured_endpoint_urls", True)
    sts = session.create_client("sts", "us-east-2")
    sts.meta.events.register(
        "before-sign.sts", lambda request, **_: request.headers.add_header("x-k8s-aws-id", cluster)
    )
    url = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    status = {
        "token": "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("="),
        "expirationTimestamp": f"{datetime.now(UTC) + LIFETIME:%FT%TZ}",
    }
    print(
        json.dumps({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status})
    )


if __name__ == "__main__":
    main(sys.argv[1])
