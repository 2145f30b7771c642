# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook offers: prints one table of what the providers sell."""

from __future__ import annotations

from ansible.utils.display import Display

from ...module_utils._core.values import Json
from .._checks.inventory import check_names
from .._output.text import printable, table
from .._settings.reading import named_options
from .._task.task import Task

COLUMNS = ("USD/H", "PER GPU", "GPUS", "PROVIDER", "TYPE", "PAYMENT", "LOCATION", "COUNTRY", "STOCK", "PASSED OVER")


def show_offers(task: Task) -> Json:
    check_names(task.variables)
    options = named_options(
        task.value,
        "gpu_vm",
        "gpus",
        "providers",
        "provider_options",
        "countries",
        "capacity_types",
        "max_hourly_cost",
        "fleet",
    )
    found = task.on_controller("gpu_offer_info", options | {"prices": task.value("gpufleet_prices")})
    lines = [table(COLUMNS, list(map(_row, found["offers"]))) if found["offers"] else "No provider offers those GPUs."]
    lines += ["Prices are for the whole VM, and disks may cost extra."] * bool(found["offers"])
    lines += [printable(f"{provider} gave no answer: {why}") for provider, why in found["unanswered"].items()]
    Display().display("\n".join(lines))
    return {"offers": found["offers"]}


def _row(offer: Json) -> list[object]:
    cost, count = offer["hourly_cost"], offer["gpu_count"]
    return [
        *(("unknown", None) if cost is None else (f"{cost:.2f}", f"{cost / count:.2f}")),
        f"{count} x {offer['gpu']}",
        *(offer[key] for key in ("provider", "hardware_profile", "capacity_type", "location", "country")),
        {True: "yes", False: "no", None: "unknown"}[offer["available"]],
        offer["obstacle"] if offer["available"] is not False else None,
    ]
