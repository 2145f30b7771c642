"""Signing in to Azure through azure-identity, with the options and variables of azure.azcollection."""

from __future__ import annotations

import configparser
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import env_fallback, missing_required_lib

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Throttled, cause_of
from ..._core.values import Json

CREDENTIALS_FILE = "~/.azure/credentials"
# Each cloud's Resource Manager, and where it signs in.
AZURE_CLOUDS = {
    "AzureCloud": ("https://management.azure.com", "https://login.microsoftonline.com"),
    "AzureUSGovernment": ("https://management.usgovcloudapi.net", "https://login.microsoftonline.us"),
    "AzureChinaCloud": ("https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn"),
}
# The application as which users sign in when they name none.
AZURE_CLI_APPLICATION = "04b07795-8ddb-461a-bbee-02f9e1bf7b46"
PROOFS = ("secret", "x509_certificate_path", "oidc_token", "oidc_token_file_path")
RENEWAL_MARGIN_SECONDS = 120


def _option(*variables: str, **extra: Any) -> Json:
    return {"type": "str", "fallback": (env_fallback, list(variables)), **extra}


# Where there are two variables, AWX sets the first and azure-identity documents the second.
AZURE_OPTIONS: Json = {
    "auth_source": _option(
        "ANSIBLE_AZURE_AUTH_SOURCE", choices=["auto", "cli", "env", "credential_file", "msi"], default="auto"
    ),
    "subscription_id": _option("AZURE_SUBSCRIPTION_ID"),
    "tenant": _option("AZURE_TENANT", "AZURE_TENANT_ID"),
    "client_id": _option("AZURE_CLIENT_ID"),
    "secret": _option("AZURE_SECRET", "AZURE_CLIENT_SECRET", no_log=True),
    "x509_certificate_path": _option("AZURE_X509_CERTIFICATE_PATH", type="path"),
    "oidc_token": _option("AZURE_FEDERATED_TOKEN", no_log=True),
    "oidc_token_file_path": _option("AZURE_FEDERATED_TOKEN_FILE", type="path", no_log=False),
    "ad_user": _option("AZURE_AD_USER"),
    "password": _option("AZURE_PASSWORD", no_log=True),
    "azure_profile": _option("AZURE_PROFILE"),
    "cloud_environment": _option("AZURE_CLOUD_ENVIRONMENT"),
    "adfs_authority_url": _option("AZURE_ADFS_AUTHORITY_URL", "AZURE_AUTHORITY_HOST"),
    "disable_instance_discovery": _option("AZURE_DISABLE_INSTANCE_DISCOVERY", type="bool", default=False),
    "cert_validation_mode": _option("AZURE_CERT_VALIDATION_MODE", choices=["validate", "ignore"]),
}


class AzureLogin:
    def __init__(self, options: Json, deadline: Deadline) -> None:
        settings = _settings(options)
        self.endpoint, authority = _addresses(settings)
        self.verify = settings["cert_validation_mode"] != "ignore"
        self._deadline = deadline
        # azure-identity words every failure as bad credentials, and only the answer's status tells them apart.
        self._status = 0
        self._credential = _credential(settings, authority, self.verify, self._note_status)
        self.subscription: str = settings["subscription_id"] or _subscription_of_cli(settings)
        self._tokens: dict[str, Any] = {}
        self._lock = threading.Lock()

    def header(self, resource: str, new: bool = False) -> str:
        """Return a bearer token, cached until it nears expiry. The Azure CLI's credential caches none itself."""
        with self._lock:
            token = self._tokens.get(resource)
            if new or not token or token.expires_on - time.time() < RENEWAL_MARGIN_SECONDS:
                token = self._tokens[resource] = self._deadline.retry(lambda: self._sign_in(resource))
        return f"Bearer {token.token}"

    def _note_status(self, reply: Any) -> None:
        self._status = reply.http_response.status_code

    def _sign_in(self, resource: str) -> Any:
        from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

        try:
            return self._credential.get_token(f"{resource}/.default")
        except (AzureError, ValueError, OSError) as error:
            # For a few seconds MSAL repeats such an answer without asking, so the last status still holds.
            if self._status == 429 or self._status >= 500:
                message = f"Cannot sign in to Azure: Entra ID answered {self._status}. Run again later."
                raise (Throttled(message) if self._status == 429 else ServiceError(message, transient=True)) from error
            cause = cause_of(error, ServiceRequestError, ServiceResponseError)
            reason = str(cause or error).strip().partition("\n")[0].rstrip(". \r")
            raise ServiceError(
                f"Cannot sign in to Azure: {reason}. Check tenant, client_id and secret, or run 'az login'.",
                transient=cause is not None,
            ) from error


def _settings(options: Json) -> Json:
    settings = {
        name: options[name].strip() if isinstance(options[name], str) else options[name] for name in AZURE_OPTIONS
    }
    source, profile = settings["auth_source"], settings["azure_profile"]
    unproven = source == "auto" and not any(settings[name] for name in (*PROOFS, "ad_user"))
    if source != "credential_file" and not unproven:
        return settings
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(Path(CREDENTIALS_FILE).expanduser())
    except (configparser.Error, UnicodeError):
        raise FleetError(f"{CREDENTIALS_FILE} is not a valid INI file. Correct it.") from None
    if not parser.has_section(profile or "default"):
        if unproven and not profile:
            return settings | {"auth_source": "cli"}
        raise FleetError(f"{CREDENTIALS_FILE} has no section [{profile or 'default'}]. Check azure_profile.")
    section = parser[profile or "default"]
    # An identity comes from one place, while the options may choose another subscription or cloud.
    identity = {name: section.get(name) for name in ("tenant", "client_id", "ad_user", "password", *PROOFS)}
    place = {name: settings[name] or section.get(name) for name in ("subscription_id", "cloud_environment")}
    return settings | identity | place


def _addresses(settings: Json) -> tuple[str, str]:
    cloud = settings["cloud_environment"] or "AzureCloud"
    endpoint, authority = AZURE_CLOUDS.get(cloud, (cloud.rstrip("/"), ""))
    if not endpoint.startswith("https://"):
        raise FleetError(
            f"cloud_environment is '{cloud}'. Give one of {', '.join(AZURE_CLOUDS)}, or an https:// address."
        )
    if not (settings["adfs_authority_url"] or authority):
        raise FleetError("cloud_environment is an address, so set adfs_authority_url to where that cloud signs in.")
    return endpoint, settings["adfs_authority_url"] or authority


def _credential(settings: Json, authority: str, verify: bool, on_reply: Callable[[Any], None]) -> Any:
    try:
        from azure import identity
    except ImportError:
        raise FleetError(missing_required_lib("azure-identity")) from None
    tenant, client = settings["tenant"], settings["client_id"]
    common = {
        "authority": authority,
        "disable_instance_discovery": settings["disable_instance_discovery"],
        "connection_verify": verify,
        "connection_timeout": 10,
        "read_timeout": 30,
        "retry_total": 0,
        "raw_response_hook": on_reply,
    }
    try:
        if settings["auth_source"] == "cli":
            return identity.AzureCliCredential(tenant_id=tenant or "", process_timeout=30)
        if settings["auth_source"] == "msi":
            return identity.ManagedIdentityCredential(client_id=client or None)
        if settings["ad_user"] and settings["password"]:
            user = (client or AZURE_CLI_APPLICATION, settings["ad_user"], settings["password"])
            return identity.UsernamePasswordCredential(*user, tenant_id=tenant or None, **common)
        if not (tenant and client and any(settings[name] for name in PROOFS)):
            raise FleetError(
                f"Azure's credentials are incomplete. Set tenant, client_id and one of {', '.join(PROOFS)}; "
                "or ad_user and password; or auth_source to 'cli'."
            )
        if settings["secret"]:
            return identity.ClientSecretCredential(tenant, client, settings["secret"], **common)
        if settings["x509_certificate_path"]:
            return identity.CertificateCredential(tenant, client, settings["x509_certificate_path"], **common)
        return identity.ClientAssertionCredential(tenant, client, lambda: _federated_token(settings), **common)
    except (ValueError, TypeError, OSError) as error:
        raise FleetError(f"Cannot use Azure's credentials: {str(error).rstrip('.')}. Correct them.") from None


def _federated_token(settings: Json) -> str:
    # Read each time, because the file is rotated.
    return str(settings["oidc_token"] or Path(settings["oidc_token_file_path"]).read_text(encoding="ascii").strip())


def _subscription_of_cli(settings: Json) -> str:
    missing = FleetError("No Azure subscription is chosen. Set subscription_id or AZURE_SUBSCRIPTION_ID.")
    if settings["auth_source"] != "cli":
        raise missing
    path = Path(os.environ.get("AZURE_CONFIG_DIR") or "~/.azure").expanduser() / "azureProfile.json"
    try:
        known = json.loads(path.read_text(encoding="utf-8-sig"))["subscriptions"]
        return str(next(each["id"] for each in known if each["isDefault"]))
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        raise FleetError(f"{missing} For credentials, set tenant, client_id and secret, or run 'az login'.") from None
