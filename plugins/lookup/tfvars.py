# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: tfvars
short_description: Read a variable from Terraform's files
version_added: 0.1.0
description:
  - Reads a C(.tfvars) file, a C(.tfvars.json) file, or the saved output of C(terraform output -json).
  - It does not run Terraform. So it knows no defaults from C(variables.tf), and refuses expressions.
author: The gpufleet.core developers (!UNKNOWN)
requirements:
  - python-hcl2 8.3 or later, unless the file is JSON
options:
  _terms:
    description: The files. A relative path is tried beside the host's inventory, then where Ansible looks for files.
    required: true
  variable:
    description: The variable or output to read.
    type: str
    default: node_pools
"""

EXAMPLES = r"""
- name: Keep the pools that Terraform made
  ansible.builtin.include_role:
    name: gpufleet.core.aks
  vars:
    aks_node_pools: "{{ lookup('gpufleet.core.tfvars', 'terraform/terraform.tfvars') }}"
    aks_resource_group: "{{ lookup('gpufleet.core.tfvars', 'outputs.json', variable='resource_group').name }}"
"""

RETURN = r"""
_raw:
  description: The variable's value in each file.
  type: list
  elements: raw
"""

import json
import re
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.module_utils.basic import missing_required_lib
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.errors import FleetError, unknown_key
from ..module_utils._core.values import Json


def read_variable(path: Path, name: str) -> Any:
    """Read one variable of a tfvars file. No error quotes the file, since its other variables may be secrets."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise FleetError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None
    is_json = text.lstrip().startswith("{")
    variables = _from_json(text, path) if is_json else _from_hcl(text, path)
    if not variables:
        raise FleetError(f"{path} sets no variable. Give a file that sets {name}.")
    if name not in variables:
        raise unknown_key(name, variables, str(path))
    return variables[name] if is_json else _literal(variables[name], f"{name} in {path}")


def _from_json(text: str, path: Path) -> Json:
    try:
        document: Json = json.loads(text)
    except json.JSONDecodeError as error:
        raise FleetError(f"{path} is not valid JSON at line {error.lineno}: {error.msg}.") from None
    if all(isinstance(each, dict) and set(each) == {"sensitive", "type", "value"} for each in document.values()):
        return {name: output["value"] for name, output in document.items()}
    return document


def _from_hcl(text: str, path: Path) -> Json:
    try:
        from hcl2.api import loads
        from hcl2.utils import SerializationOptions
        from lark.exceptions import LarkError
    except ImportError:
        raise FleetError(missing_required_lib("python-hcl2>=8.3.0")) from None
    plain = SerializationOptions(with_comments=False, preserve_heredocs=False, strip_string_quotes=True)
    try:
        return dict(loads(text.replace("\r\n", "\n"), serialization_options=plain))
    except (LarkError, RuntimeError) as error:
        where = f" at line {error.line}" if hasattr(error, "line") else ""
        raise FleetError(f"{path} is not valid HCL{where}. `terraform fmt` says why.") from None


def _literal(value: Any, place: str) -> Any:
    """Refuse an expression, which the parser gives as `${...}`, and undo the escapes `$${` and `%%{`."""
    if isinstance(value, dict):
        return {_literal(key, place): _literal(each, place) for key, each in value.items()}
    if isinstance(value, list):
        return [_literal(each, place) for each in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\$\{-?[\d.]+[eE][+-]?\d+\}", value):
        return float(value[2:-1])
    if re.search(r"(?<!\$)\$\{|(?<!%)%\{", value):
        raise FleetError(f"{place} holds an expression. Write its value, or read `terraform output -json` instead.")
    return value.replace("$${", "${").replace("%%{", "%{")


class LookupModule(LookupBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, terms: list[str], variables: Json | None = None, **options: Any) -> list[Any]:
        self.set_options(direct=options)
        try:
            if unknown := set(options) - {"variable"}:
                raise unknown_key(min(unknown), ["variable"], "the tfvars lookup")
            return [
                read_variable(self._find(str(term), variables or {}), self.get_option("variable")) for term in terms
            ]
        except FleetError as error:
            failure = str(error)
        # Outside the handler, or Ansible would print the parser's error too.
        raise AnsibleLookupError(failure)

    def _find(self, term: str, variables: Json) -> Path:
        beside = Path(variables.get("inventory_dir") or ".") / Path(term).expanduser()
        # AWX generates a job's inventory elsewhere, and starts the job in the project's root.
        for path in (beside, Path(term)):
            if path.exists():
                return path
        return Path(self.find_file_in_search_path(variables, "files", term, ignore_missing=True) or beside)
