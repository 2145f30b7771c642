# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The options that lead to a host's cluster. Each module refuses those of the services that it does not talk to."""

from __future__ import annotations

from ...module_utils._core.values import Json
from ...module_utils._providers.aws.client import AWS_OPTIONS
from ...module_utils._providers.azure.login import AZURE_OPTIONS
from ...module_utils._providers.crusoe.config import CRUSOE_OPTIONS
from .._settings.variables import Lookup
from .pools import KUBERNETES, provider_of

# For each provider's prefix, the variables behind its other options.
PROVIDERS = {
    "eks": {"region": "eks_region", "profile": "eks_profile"},
    "aks": {"resource_group": "aks_resource_group", "subscription_id": "aks_subscription_id"},
    "cmk": {"crusoe_project": "cmk_project", "crusoe_profile": "cmk_profile"},
}


def connection(value: Lookup) -> Json:
    """For the modules that work on any cluster."""
    options = {"cluster_name": value("inventory_hostname")}
    if (provider := provider_of(value)) != KUBERNETES:
        options = {option: value(variable) for option, variable in PROVIDERS[provider].items()}
        options[f"{provider}_cluster"] = value(f"{provider}_cluster_name") or value("inventory_hostname")
    return {key: each for key, each in options.items() if each} | dict(value("gpufleet_connection") or {})


def pool_connection(value: Lookup) -> Json:
    """For a provider's own modules, which have another option for the cluster's name."""
    names = {f"{provider}_cluster" for provider in PROVIDERS}
    return {key: each for key, each in connection(value).items() if key not in names}


def aws_connection(value: Lookup) -> Json:
    return _only(AWS_OPTIONS, connection(value))


def azure_connection(value: Lookup) -> Json:
    return _only(AZURE_OPTIONS, connection(value))


def crusoe_connection(value: Lookup) -> Json:
    return _only(CRUSOE_OPTIONS, connection(value))


def _only(spec: Json, options: Json) -> Json:
    names = {spelling for name, rules in spec.items() for spelling in (name, *rules.get("aliases", ()))}
    return {key: each for key, each in options.items() if key in names}
