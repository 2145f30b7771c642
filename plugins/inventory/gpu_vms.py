# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# ruff: noqa: E402

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_vms
short_description: A fleet's GPU VMs
version_added: 0.1.0
description:
  - Lists the VMs that are running and were handed over, with what SSH needs to reach them. It writes nothing.
  - Each host has the variable C(gpu_vm_info), with C(provider) and what M(gpufleet.core.lyceum_vm_info) returns.
  - The file's name must end in C(gpu_vms.yml) or C(gpu_vms.yaml).
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [gpufleet.core.gpu_vms]
  fleet:
    description: The fleet's name.
    type: str
    required: true
  providers:
    description:
      - Maps each VM cloud, such as V(lyceum), to the connection options of its modules.
      - An empty value takes the credentials from the environment, as the modules do.
    type: dict
    required: true
  journal:
    description: The journal's directory or URL.
    type: str
    env:
      - name: GPUFLEET_JOURNAL
  group:
    description: The group for all the VMs. It cannot be C(gpu_vms), whose hosts are declarations.
    type: str
    default: running_vms
  known_hosts:
    description: The file for the VMs' host keys. Defaults to SSH's own.
    type: path
"""

EXAMPLES = r"""
# research.gpu_vms.yml
plugin: gpufleet.core.gpu_vms
fleet: research
providers:
  lyceum:
keyed_groups:
  - key: gpu_vm_info.hardware_profile
    prefix: profile
compose:
  validate_host_gpu_count: gpu_vm_info.gpu_count
"""

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.module_utils.common.parameters import remove_values
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable, Constructable
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import FleetError, some, unknown_key
from ..module_utils._core.module import INFO_TIMEOUT_SECONDS
from ..module_utils._core.options import validated
from ..module_utils._core.values import Json
from ..module_utils._fleet.providers import CLOUDS
from ..module_utils._providers.vm_modules import list_vms
from ..module_utils._vm.info import INFO_OPTIONS
from ..plugin_utils._vm import rules


class InventoryModule(BaseInventoryPlugin, Constructable, Cacheable):  # type: ignore[misc]  # Ansible ships no types
    NAME = "gpufleet.core.gpu_vms"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("gpu_vms.yml", "gpu_vms.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        try:
            if self.get_option("group") == "gpu_vms":
                # site.yml would buy again what a stale listing still shows.
                raise FleetError("group cannot be gpu_vms, whose hosts are declarations. Choose another name.")
            self._add_hosts(self._listing(path, cache))
            return
        except FleetError as error:
            failure = str(error)
        raise AnsibleParserError(failure)

    def _listing(self, path: str, may_reuse: bool) -> list[Json]:
        if not self.get_option("cache"):
            return self._ask_providers()
        # With the fleet, so that an edited file is not answered with another fleet's VMs.
        key = self.get_cache_key(f"{path}:{self.get_option('fleet')}:{sorted(self.get_option('providers'))}")
        vms = self._cache.get(key) if may_reuse else None
        if vms is None:
            vms = self._cache[key] = self._ask_providers()
        return list(vms)

    def _ask_providers(self) -> list[Json]:
        if not self.get_option("providers"):
            raise FleetError(f"providers is empty. Name at least one of {some(CLOUDS)}.")
        return [vm for name, given in self.get_option("providers").items() for vm in self._ask(name, given or {})]

    def _ask(self, provider: str, connection: object) -> list[Json]:
        if provider not in CLOUDS:
            raise unknown_key(provider, CLOUDS, "providers")
        rules.check_connection(CLOUDS[provider], connection, f"providers.{provider}")
        owner = {name: self.get_option(name) for name in ("fleet", "journal") if self.get_option(name)}
        given = dict(connection) if isinstance(connection, Mapping) else {}
        spec = INFO_OPTIONS | CLOUDS[provider].connection_options
        options = validated(spec, self.templar.template(given) | owner, f"providers.{provider}")
        secrets = {str(options[name]) for name in spec if spec[name].get("no_log") and options.get(name)}
        try:
            found = list_vms(CLOUDS[provider], options, Deadline(INFO_TIMEOUT_SECONDS))
            return [vm | {"provider": provider} for vm in found["vms"]]
        except FleetError as error:
            raise FleetError(remove_values(str(error), secrets)) from None

    def _add_hosts(self, vms: list[Json]) -> None:
        group, strict = self.inventory.add_group(self.get_option("group")), self.get_option("strict")
        for name in dict.fromkeys(vm["name"] for vm in vms):
            if len({vm["provider"] for vm in vms if vm["name"] == name}) > 1:
                raise FleetError(f"Two providers have a VM named {name}. Give each provider an inventory of its own.")
            vm = rules.in_use(name, vms)
            if not vm or not rules.has_address(vm):
                continue
            ssh_options = rules.ssh_options(vm["provider"], vm["id"], self.get_option("known_hosts"), None)
            login = {f"ansible_{key}": vm[key] for key in ("host", "port", "user")}
            # Whoever can rename a VM must not be able to have a template run on the controller.
            variables = wrap_var({"gpu_vm_info": vm, "ansible_ssh_common_args": ssh_options, **login})
            self.inventory.add_host(name, group)
            for key, value in variables.items():
                self.inventory.set_variable(name, key, value)
            self._set_composite_vars(self.get_option("compose"), variables, name, strict)
            self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
            self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)
