"""Reads a host's variables as the roles do, with Ansible's own templating and the roles' defaults."""

from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar
from ansible_collections.gpufleet.core.plugins.plugin_utils._checks.inventory import check_host
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.reading import read_settings

TEMPLAR = Templar(DataLoader())


def settings(variables):
    return read_settings(TEMPLAR, {"inventory_hostname": "one", "group_names": []} | variables)


def check(variables, *roles):
    """Raise what the playbooks' check would, and otherwise return the settings."""
    value = settings(variables)
    check_host(variables, value, roles, TEMPLAR.is_template)
    return value
