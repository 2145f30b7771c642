#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _on_controller
short_description: Private. Run modules of this collection on the controller, straight from their files
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
  - Ansible would pack each module's files, which Python would then compile, in every run.
  - It ends after the first module that fails or changes something, so that the run shows each change as it is made.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.series
options:
  plugins:
    description: The collection's directory of plugins.
    type: str
    required: true
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

import importlib
import os
import sys

from ..module_utils._core.series import Series

# The packages that Ansible has packed a part of.
PACKED = ("modules", "module_utils", "module_utils._core")


def answer_calls(series: Series) -> None:
    plugins = __package__.rpartition(".")[0]
    for name in PACKED:
        sys.modules[f"{plugins}.{name}"].__path__.append(os.path.join(series.params["plugins"], *name.split(".")))
    for call in series.calls:
        result = series.answer(call, importlib.import_module(f"{__package__}.{call['module']}").main)
        if result.get("failed") or (result["changed"] and not call["check_mode"]):
            return


def main() -> None:
    Series({"plugins": {"type": "str", "required": True}}).serve(answer_calls)


if __name__ == "__main__":
    main()
