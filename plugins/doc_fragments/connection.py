# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How modules reach each service. The names are those of amazon.aws and kubernetes.core."""

from __future__ import annotations

import yaml

from . import azure


def _combined(*fragments: str) -> str:
    parts = [yaml.safe_load(fragment) for fragment in fragments]
    options = {name: option for part in parts for name, option in part["options"].items()}
    requirements = [each for part in parts for each in part.get("requirements", ())]
    return yaml.safe_dump({"options": options, "requirements": requirements})


class ModuleDocFragment:
    AWS = r"""
options:
  access_key:
    description: The AWS access key id. Defaults to E(AWS_ACCESS_KEY_ID), then to boto3's own search.
    type: str
    aliases: [aws_access_key_id, aws_access_key]
  secret_key:
    description: The AWS secret key. Defaults to E(AWS_SECRET_ACCESS_KEY).
    type: str
    aliases: [aws_secret_access_key, aws_secret_key]
  session_token:
    description: The token of temporary AWS credentials. Defaults to E(AWS_SESSION_TOKEN).
    type: str
    aliases: [aws_session_token]
  profile:
    description: A named AWS profile, in place of keys. Defaults to E(AWS_PROFILE).
    type: str
    aliases: [aws_profile]
  region:
    description: The AWS Region. Defaults to E(AWS_REGION), then to the profile's.
    type: str
    aliases: [aws_region]
  endpoint_url:
    description:
      - Another address for AWS's APIs. Defaults to E(AWS_URL).
      - A variable for one service, such as E(AWS_ENDPOINT_URL_S3), wins over it.
    type: str
    aliases: [aws_endpoint_url]
  aws_ca_bundle:
    description: A file of certificate authorities to trust for AWS. Defaults to E(AWS_CA_BUNDLE).
    type: path
  aws_config:
    description: Arguments for botocore's C(Config). Its retry settings are ignored, since a retry can buy twice.
    type: dict
requirements:
  - boto3 >= 1.36.0, for AWS
"""

    AWS_TLS = r"""
options:
  validate_certs:
    description: Whether to verify AWS's TLS certificates.
    type: bool
    default: true
"""

    KUBERNETES = r"""
options:
  kubeconfig:
    description:
      - A kubeconfig, as a path, a mapping or YAML text.
      - Each Kubernetes option defaults to C(K8S_AUTH_) and its name in capitals, such as E(K8S_AUTH_KUBECONFIG).
    type: raw
  context:
    description: The kubeconfig's context.
    type: str
  host:
    description: The API server's URL. Without a scheme, it is HTTPS.
    type: str
  api_key:
    description: A bearer token for the API server.
    type: str
  validate_certs:
    description: Whether to verify the API server's certificate.
    type: bool
    aliases: [verify_ssl]
  ca_cert:
    description: A file with the API server's certificate authority.
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description: A file with a client certificate.
    type: path
    aliases: [cert_file]
  client_key:
    description: A file with that certificate's key.
    type: path
    aliases: [key_file]
  proxy:
    description: The URL of a proxy to the API server, with its login if it needs one.
    type: str
  no_proxy:
    description: Hosts to reach without the proxy, separated by commas.
    type: str
requirements:
  - kubernetes >= 35.0.0, for Kubernetes
"""

    CRUSOE = r"""
options:
  crusoe_access_key_id:
    description: The id of a Crusoe access key. Defaults to E(CRUSOE_ACCESS_KEY_ID), then to the profile's.
    type: str
  crusoe_secret_key:
    description: That key's secret. Defaults to E(CRUSOE_SECRET_KEY), then to the profile's.
    type: str
  crusoe_client_id:
    description: A service account, in place of an access key. Defaults to E(CRUSOE_CLIENT_ID), then to the profile's.
    type: str
  crusoe_client_secret:
    description: That account's secret. Defaults to E(CRUSOE_CLIENT_SECRET), then to the profile's.
    type: str
  crusoe_token_url:
    description: Another address for a service account's login. Defaults to E(CRUSOE_TOKEN_URL).
    type: str
  crusoe_audience:
    description: The audience to ask for at that address. Defaults to E(CRUSOE_AUDIENCE).
    type: str
  crusoe_profile:
    description: A profile in C(~/.crusoe/config). Defaults to E(CRUSOE_PROFILE), then to the file's own choice.
    type: str
  crusoe_project:
    description:
      - The Crusoe project's name or id.
      - Defaults to E(CRUSOE_DEFAULT_PROJECT), then to the profile's, then to the only one that the key can see.
    type: str
  crusoe_api_endpoint:
    description: Another address for Crusoe's API, with its C(/v1). Defaults to E(CRUSOE_API_ENDPOINT).
    type: str
"""

    GOOGLE = r"""
options:
  google_project:
    description:
      - The Google Cloud project's id.
      - Defaults to E(GCP_PROJECT), E(GCE_PROJECT) or E(GOOGLE_CLOUD_PROJECT), then to the service account's.
    type: str
  google_credentials_file:
    description:
      - A service account's key, or another of Google's credentials files.
      - Defaults to E(GCP_SERVICE_ACCOUNT_FILE), E(GCE_CREDENTIALS_FILE_PATH) or E(GOOGLE_APPLICATION_CREDENTIALS), then
        to the application default credentials.
    type: path
  google_access_token:
    description:
      - An access token, which is used before any file and cannot be renewed.
      - Defaults to E(GOOGLE_OAUTH_ACCESS_TOKEN) or E(GCP_ACCESS_TOKEN).
    type: str
  gke_location:
    description: A GKE cluster's region, or its zone if it is zonal.
    type: str
requirements:
  - google-auth >= 2.27.0, for GKE
"""

    LYCEUM = r"""
options:
  api_key:
    description: A Lyceum API key. Defaults to E(LYCEUM_API_KEY).
    type: str
  api_url:
    description: Another address for Lyceum's API, without a path. Defaults to E(LYCEUM_API_URL).
    type: str
"""

    VERDA = r"""
options:
  client_id:
    description: The id of Verda's Cloud API credentials. Defaults to E(VERDA_CLIENT_ID).
    type: str
  client_secret:
    description: Their secret. Defaults to E(VERDA_CLIENT_SECRET).
    type: str
  api_url:
    description: Another address for Verda's API, without a path. Defaults to E(VERDA_API_URL).
    type: str
"""

    LAMBDA_AI = r"""
options:
  api_key:
    description: A Lambda Cloud API key. Defaults to E(LAMBDA_API_KEY).
    type: str
  api_url:
    description: Another address for Lambda's API, without a path. Defaults to E(LAMBDA_API_URL).
    type: str
"""

    EC2_VMS = r"""
options:
  regions:
    description: Several Regions, in place of O(region).
    type: list
    elements: str
  private_address:
    description: Give a new VM no public address, and reach every VM by its private one.
    type: bool
    default: false
"""

    _CLUSTER_NAMES = r"""
options:
  aks_cluster:
    description:
      - The name of an AKS cluster in O(resource_group). The module then finds the address and renews its own token.
      - A O(kubeconfig) or O(host) that is given as well must lead to this cluster.
    type: str
  resource_group:
    description: The resource group of O(aks_cluster).
    type: str
  cmk_cluster:
    description:
      - The name or id of a Crusoe Managed Kubernetes cluster. The module then gets its credentials from Crusoe.
      - A O(kubeconfig) or O(host) that is given as well must lead to this cluster.
    type: str
  eks_cluster:
    description:
      - The name of an EKS cluster in O(region). The module then finds the address and renews its own token.
      - A O(kubeconfig) or O(host) that is given as well must lead to this cluster.
    type: str
  gke_cluster:
    description:
      - The name of a GKE cluster in O(gke_location). The module then finds the address and renews its own token.
      - A O(kubeconfig) or O(host) that is given as well must lead to this cluster.
    type: str
  cluster_name:
    description:
      - The name of a cluster that no provider vouches for. The kubeconfig's context or cluster of that name is used,
        whichever context is current. If there is none, O(cluster_uid) is required.
    type: str
  cluster_uid:
    description: The uid of that cluster's C(kube-system) namespace. Any other cluster is refused.
    type: str
"""

    # For the modules that work on any cluster, so that a new provider changes none of them. Without the annotation,
    # ansible-test would expect a literal.
    ANY_CLUSTER: str = _combined(_CLUSTER_NAMES, KUBERNETES, AWS, azure.ModuleDocFragment.DOCUMENTATION, CRUSOE, GOOGLE)
