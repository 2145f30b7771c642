"""Reads what nvidia-smi prints, in any of its formats, alone or inside a log. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from xml.etree import ElementTree

from .._core.errors import FleetError
from .._core.limits import DEPTH, MIB, REPORT_BYTES, REPORT_LINES
from .._core.values import Json
from .diagnosis import diagnose

# What kubectl's --prefix and --timestamps, and a container runtime's log file, put before each line.
LOG_PREFIX = re.compile(
    r"^(?:\[pod/[^\]]+\] )?(?:\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?(?: std\w+ F)?(?: |$))?"
)
LINE_END = re.compile(r"\r?\r?\n|\r")
VERSION = re.compile(r"\d+(?:\.\d+)+")

TABLE_BANNER = re.compile(r"\| NVIDIA-SMI \d")
TABLE_GPU = re.compile(r"\|\s+(\d+)\s+(\S.*?)\s+(?:On|Off|N/A|ERR!|TCC|WDDM|MCDM)\s*\|\s*(?:[0-9A-Fa-f]+:|N/A|ERR!)")
TABLE_MEMORY = re.compile(r"\|[^|]*\|[^|]*/\s*(\d+)MiB\s*\|")
TABLE_PROCESS = re.compile(r"\|\s+(\d+)\s+(?:\S+\s+\S+\s+)?(\d+)\s+([A-Z](?:\+[A-Z])*)\s+(.*?)\s+(\d+MiB|N/A)\s*\|")

CSV_FIELD = re.compile(r"([A-Za-z][\w.]*)(?: \[[^\]]+\])?")
# Fields that mark a header as nvidia-smi's. Any table may have a "name" or a "pid".
CSV_GPU_FIELD = re.compile(r"(driver|kmd|vbios)_version|compute_cap|(memory|pci|utilization|temperature|power)\.\w+")
CSV_PROCESS_FIELDS = {"process_name", "used_gpu_memory", "gpu_uuid", "gpu_name", "gpu_bus_id"}
CSV_ROW = re.compile(r"GPU-[0-9a-f]{8}|\d\sMiB\s*(,|$)|^\d+\s*,|^\d{4}/\d\d/\d\d [\d:.]+,")
PRODUCT = re.compile(r"(NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN) \S")
ABSENT = re.compile(r"\[.*\]|N/A|Unknown Error|GPU is lost|Insufficient Permissions|")


def parse_report(text: str) -> Json:
    """Parse the first report in `text`, in the richest format there. What it does not state is None."""
    _require_size(text)
    lines = [LOG_PREFIX.sub("", line.lstrip("\ufeff")).strip() for line in LINE_END.split(text)]
    for read in (_read_xml, _read_table, _read_csv, _read_version):
        if report := read(lines):
            return report
    if diagnosis := diagnose(text):
        raise FleetError(f"nvidia-smi failed. {diagnosis}")
    start = next((f"starts with {line[:80]!r}" for line in lines if line), "is empty")
    raise FleetError(
        f"This is no nvidia-smi report: the text {start}. Give the output of 'nvidia-smi', 'nvidia-smi -q -x', "
        "'nvidia-smi --version', or a query with --format=csv and its header."
    )


def _require_size(text: str) -> None:
    if len(text) > REPORT_BYTES or max(text.count("\n"), text.count("\r")) > REPORT_LINES:
        raise FleetError(
            f"The text is over {REPORT_BYTES // MIB} MiB or {REPORT_LINES:,} lines, which no nvidia-smi report is. "
            "Give one report, without --loop."
        )


def _report(
    kind: str,
    driver: str | None = None,
    cuda: str | None = None,
    gpus: list[Json] | None = None,
    processes: list[Json] | None = None,
) -> Json:
    if gpus == []:
        raise FleetError(
            "The nvidia-smi report lists no GPU. Check that it is complete, and that the GPUs are visible."
        )
    return {"format": kind, "driver_version": driver, "cuda_version": cuda, "gpus": gpus, "processes": processes}


def _gpu(name: str | None, uuid: str | None, memory: str | None, processes: list[Json] | None) -> Json:
    return {"name": _stated(name), "uuid": _stated(uuid), "memory_total_mib": _number(memory), "processes": processes}


def _process(pid: str | None, kind: str | None, name: str | None, memory: str | None) -> Json:
    return {"pid": _number(pid), "type": _stated(kind), "name": _stated(name), "used_memory_mib": _number(memory)}


def _all_processes(gpus: list[Json]) -> list[Json] | None:
    if any(gpu["processes"] is None for gpu in gpus):
        return None
    return [process for gpu in gpus for process in gpu["processes"]]


def _stated(value: str | None) -> str | None:
    text = (value or "").strip()
    return None if ABSENT.fullmatch(text) else text


def _number(value: str | None) -> int | None:
    match = re.fullmatch(r"(\d{1,15})\s?(?:MiB)?", (value or "").strip())
    return int(match[1]) if match else None


def _version(*spellings: str | None) -> str | None:
    """Return the first value that starts with a version. Newer drivers keep the old keys, and fill them with a note."""
    return next((match[0] for text in spellings if (match := VERSION.match((text or "").strip()))), None)


def _labelled_versions(text: str) -> tuple[str | None, str | None]:
    def find(label: str) -> str | None:
        return _version(*re.findall(rf"\b(?:{label}) version *: *(\S+)", text, re.IGNORECASE))

    return find("KMD|Driver"), find("CUDA UMD|CUDA")


def _cut_short(kind: str) -> FleetError:
    return FleetError(f"The nvidia-smi {kind} is cut short. Give the whole output.")


def xml_root(text: str) -> ElementTree.Element | None:
    # Starting at the root element also leaves out the DOCTYPE, so no entity can be declared.
    _before, opening, rest = text.partition("<nvidia_smi_log>")
    if not opening:
        return None
    body, closing, _after = rest.partition("</nvidia_smi_log>")
    if not closing:
        raise _cut_short("XML")
    try:
        root = ElementTree.fromstring(opening + body + closing)
    except (ElementTree.ParseError, ValueError) as error:
        raise FleetError(f"The nvidia-smi XML is damaged ({error}). Keep other output out of it.") from None
    level = [root]
    for _depth in range(DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise FleetError(f"The XML is nested over {DEPTH} deep, which no nvidia-smi report is. Give its own output.")
    return root


def _read_xml(lines: list[str]) -> Json | None:
    root = xml_root("\n".join(lines))
    if root is None:
        return None
    gpus = [
        _gpu(gpu.findtext("product_name"), gpu.findtext("uuid"), gpu.findtext("fb_memory_usage/total"), _running(gpu))
        for gpu in root.findall("gpu")
    ]
    driver = _version(root.findtext("kmd_version"), root.findtext("driver_version"))
    cuda = _version(root.findtext("cuda_umd_version"), root.findtext("cuda_version"))
    return _report("xml", driver, cuda, gpus, _all_processes(gpus))


def _running(gpu: ElementTree.Element) -> list[Json] | None:
    listing = gpu.find("processes")
    if listing is None or (listing.text or "").strip() not in ("", "None"):
        return None
    return [
        _process(*(entry.findtext(tag) for tag in ("pid", "type", "process_name", "used_memory")))
        for entry in listing.findall("process_info")
    ]


def _read_table(lines: list[str]) -> Json | None:
    banners = [number for number, line in enumerate(lines) if TABLE_BANNER.match(line)]
    if not banners:
        return None
    rows = [line for line in lines[banners[0] : banners[1] if banners[1:] else None] if line.startswith(("|", "+-"))]
    # Remove the padding, over which the patterns would backtrack.
    rows = [" ".join(row.split()) for row in rows]
    heading = next((number for number, row in enumerate(rows) if row.startswith("| Processes:")), len(rows))
    # Without its last box, the table may have lost GPUs too.
    end = next((number for number in range(heading, len(rows)) if rows[number].startswith("+-")), None)
    if end is None:
        raise _cut_short("table")
    listing = rows[heading:end]
    unsupported = {match[1] for row in listing if (match := re.match(r"\|\s+(\d+)\s+Not Supported", row))}
    running = [match for row in listing if (match := TABLE_PROCESS.match(row))]

    gpus = []
    for row, below in zip(rows[:heading], rows[1:]):
        if match := TABLE_GPU.match(row):
            index, name = match.groups()
            memory = TABLE_MEMORY.match(below)
            processes = [_process(*each.group(2, 3, 4, 5)) for each in running if each[1] == index]
            gpus.append(_gpu(name, None, memory[1] if memory else None, None if index in unsupported else processes))
    return _report("table", *_labelled_versions(rows[0]), gpus, _all_processes(gpus))


def _read_csv(lines: list[str]) -> Json | None:
    # A header's rows are read once, and not again as headers.
    read_until = 0
    for number, line in enumerate(lines):
        if number < read_until:
            continue
        below = map(lines.__getitem__, range(number + 1, len(lines)))
        cells = line.split(",")
        fields = [match[1].lower() for cell in cells if (match := CSV_FIELD.fullmatch(cell.strip()))]
        if len(fields) != len(cells):
            continue
        if "pid" in fields and CSV_PROCESS_FIELDS.intersection(fields):
            rows = _csv_rows(fields, below, ours=True)
            processes = [
                _process(row["pid"], None, row.get("process_name"), row.get("used_gpu_memory")) for row in rows
            ]
            return _report("compute-apps", processes=processes)
        marked = any(CSV_GPU_FIELD.match(field) for field in fields)
        rows = _csv_rows(fields, below, marked) if marked or {"name", "uuid"}.intersection(fields) else []
        read_until = number + len(rows)
        rows = [row for row in rows if marked or PRODUCT.match(row.get("name", "")) or "GPU-" in row.get("uuid", "")]
        if rows:
            # With --loop the same GPUs come again and again.
            latest = {_stated(row.get("uuid")) or row.get("index", place): row for place, row in enumerate(rows)}
            gpus = [_gpu(row.get("name"), row.get("uuid"), row.get("memory.total"), None) for row in latest.values()]
            return _report("query-gpu", _version(rows[0].get("kmd_version"), rows[0].get("driver_version")), gpus=gpus)
    return None


def _csv_rows(fields: list[str], lines: Iterable[str], ours: bool) -> list[dict[str, str]]:
    """Read the rows below a header, up to the first other line. `ours` says that the header is nvidia-smi's."""
    rows = []
    for line in lines:
        if len(fields) > 1 and not line.strip(", "):
            continue
        cells = line.split(",")
        surplus = len(cells) - len(fields)
        if surplus > 0 and "process_name" in fields:
            # nvidia-smi quotes nothing, and only a program's name can hold a comma.
            first = fields.index("process_name")
            cells[first : first + surplus + 1] = [",".join(cells[first : first + surplus + 1])]
        row = dict(zip(fields, map(str.strip, cells)))
        if line and len(cells) == len(fields) and _is_plausible(row):
            rows.append(row)
        elif ours and "," in line and CSV_ROW.search(line):
            # Stopping here would drop a GPU, or make a busy one look idle.
            raise FleetError(f"The nvidia-smi row {line[:80]!r} does not fit its header. Give the output unchanged.")
        else:
            break
    return rows


def _is_plausible(row: Mapping[str, str]) -> bool:
    numeric = ("pid", "index", "count", "memory.total", "memory.used", "memory.free", "used_gpu_memory")
    return (
        all(_number(row[field]) is not None or not _stated(row[field]) for field in numeric if field in row)
        and all(row[field].startswith(("GPU-", "MIG-")) for field in ("uuid", "gpu_uuid") if _stated(row.get(field)))
        and (not _stated(row.get("driver_version")) or bool(_version(row.get("kmd_version"), row["driver_version"])))
    )


def _read_version(lines: list[str]) -> Json | None:
    for number, line in enumerate(lines):
        if re.match(r"NVIDIA-SMI version *: *\d", line):
            return _report("version", *_labelled_versions("\n".join(lines[number : number + 8])))
    return None
