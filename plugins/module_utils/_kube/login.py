"""Signs in to a cluster through Kubernetes' own library, from a kubeconfig or with a pod's account."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from ansible.module_utils.basic import missing_required_lib

from .._core.errors import FleetError, TimedOut
from .._core.values import Json
from .access import Access

# The library would wait for ever for a plugin that waits for a browser.
PLUGIN_SECONDS = 120
# It would also run a plugin for every request, once the token has under five minutes left.
REUSE_SECONDS = 60


def library_access(
    kubeconfig: Json | str | None, context: str | None, plugin: str = "", in_pod: bool = False
) -> Access:
    """Sign in, and return the access. `plugin` is the command that the context's user runs, if it has one."""
    login = _Login(kubeconfig, context, plugin, in_pod)
    settings = login.settings
    return Access(
        host=settings.host,
        validate_certs=settings.verify_ssl,
        ca_cert=settings.ssl_ca_cert,
        client_cert=settings.cert_file,
        client_key=settings.key_file,
        tls_server_name=settings.tls_server_name,
        proxy=settings.proxy,
        token=login.token,
    )


class _Login:
    def __init__(self, kubeconfig: Json | str | None, context: str | None, plugin: str, in_pod: bool) -> None:
        self._kubeconfig, self._context, self._plugin, self._in_pod = kubeconfig, context, plugin, in_pod
        self._lock = threading.Lock()
        self._asked_at = 0.0
        self._sign_in()

    def token(self, new: bool) -> str:
        with self._lock:
            if new:
                self._sign_in()
            elif time.monotonic() - self._asked_at > REUSE_SECONDS:
                self._asked_at = time.monotonic()
                self._in_time(self._renew)
            return self._header()

    def _sign_in(self) -> None:
        self._asked_at = time.monotonic()
        self._in_time(self._load)
        # The library only logs a plugin's failure, and goes on without credentials.
        if self._plugin and not (self._header() or self.settings.cert_file):
            raise FleetError(
                f"The kubeconfig's plugin {self._plugin} gave no credentials. "
                "Check that it is installed and signed in: kubectl shows its error."
            )

    def _header(self) -> str:
        # Different releases of the library keep the header under different names.
        keys = self.settings.api_key
        return str(keys.get("BearerToken") or keys.get("authorization") or "").strip()

    def _renew(self) -> None:
        """Run the plugin if its token is about to expire. If that fails, the next 401 brings out the reason."""
        with contextlib.suppress(Exception):
            self.settings.refresh_api_key_hook(self.settings)

    def _in_time(self, work: Callable[[], None]) -> None:
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                work()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        worker = threading.Thread(target=run, daemon=True)
        worker.start()
        worker.join(PLUGIN_SECONDS)
        if not outcome.done():
            raise TimedOut(
                f"The kubeconfig's plugin {self._plugin} has not answered in {PLUGIN_SECONDS} s. "
                "It cannot ask you anything here: sign in first, such as by running kubectl."
            )
        outcome.result()

    def _load(self) -> None:
        try:
            from kubernetes import client, config
        except ImportError:
            raise FleetError(missing_required_lib("kubernetes")) from None

        settings, kubeconfig = client.Configuration(), self._kubeconfig
        settings.proxy = None  # Access knows when the environment's applies
        try:
            if self._in_pod:
                config.load_incluster_config(settings)
            elif isinstance(kubeconfig, dict):
                config.load_kube_config_from_dict(kubeconfig, self._context, settings, persist_config=False)
            else:
                config.load_kube_config(kubeconfig or None, self._context, settings, persist_config=False)
        except Exception as error:
            name = f"kubeconfig {kubeconfig}" if kubeconfig and isinstance(kubeconfig, str) else "kubeconfig"
            # The loader lets type and file errors through, and those may quote a secret line.
            cause = str(error) if isinstance(error, config.ConfigException) else type(error).__name__
            raise FleetError(
                f"Cannot load the {name}: {cause.rstrip('.')}. Give a valid kubeconfig and context, "
                "or host and api_key, or the name of a managed cluster."
            ) from error
        self.settings = settings
