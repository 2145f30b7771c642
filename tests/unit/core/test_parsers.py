"""Seeded properties of the parsers that we wrote: they read back what was written, and refuse the rest in words."""

import base64
import contextlib
import hashlib
import json
import tomllib
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from xml.sax.saxutils import escape

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.lookup.tfvars import read_variable
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_taint.selector import Selector, requirements_in
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm.spec import exact_version
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.manifests.loading import load_manifests
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.marks import Mark
from ansible_collections.gpufleet.core.plugins.module_utils._core.options import as_duration, tidied
from ansible_collections.gpufleet.core.plugins.module_utils._core.values import format_time, parse_time
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.report import parse_report
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver.spec import driver_version, toolkit_version
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages import openpgp
from ansible_collections.gpufleet.core.plugins.module_utils._host.system import grub
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit import toml_text
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.taints import EFFECTS, Taint, parse_taint
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.spec import POOL_OPTIONS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pool_map import READERS, parse_pools
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe import config as crusoe_config
from ansible_collections.gpufleet.core.plugins.module_utils._providers.stores import _parse as parse_journal
from ansible_collections.gpufleet.core.plugins.module_utils._vm.label import Terms, is_marked, label_for
from ansible_collections.gpufleet.core.plugins.module_utils._vm.spec import parse_lifetime
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

WORD = st.text("abcxyz019", min_size=1, max_size=6)
# What people put in names, and what a careless reader would take for syntax.
PIECES = [*"ab1 '\"\\#=,:é名<&[]", "{{ 7*7 }}", "${x}", "%{y}"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
SCALAR = st.none() | st.booleans() | st.integers(-5, 10**6) | TEXT
DATA = st.recursive(SCALAR, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner), max_leaves=5)


@st.composite
def damaged(draw, text):
    """A good text with a few stretches cut out or typed over, which gets further into a parser than noise does."""
    for _edit in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        typed = draw(st.sampled_from(["", "\n", "\r", "\0", "9" * 30, "²", "-", ".", "/", "*a", "!!int ", *PIECES]))
        text = text[:start] + typed + text[start + draw(st.integers(0, 8)) :]
    return text


@seeded
@given(st.datetimes(datetime(1970, 1, 2), datetime(2999, 1, 1)), st.integers(-48, 56))
def test_a_date_is_the_same_moment_however_it_is_written(naive, quarters):
    local = naive.replace(tzinfo=timezone(timedelta(minutes=15 * quarters)))
    moment = local.replace(microsecond=0).astimezone(UTC)
    forms = ("%Y/%m/%d %H:%M:%S UTC", "%Y%m%dT%H%M%SZ", "%d %b %Y %H:%M:%S", "%B %d, %Y %I:%M:%S %p")
    written = [local, local.isoformat(), format_datetime(local), format_time(local), *map(moment.strftime, forms)]

    assert {parse_time(each, "end_date") for each in written} == {moment}


@seeded
@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_a_duration_is_as_long_however_it_is_written(d, h, m, s):
    total = timedelta(days=d, hours=h, minutes=m, seconds=s).total_seconds()
    written = [f"{d}d{h}h{m}m{s}s", f"{d} days {h} hours {m} min {s} sec", f"P{d}DT{h}H{m}M{s}S"]
    written.append(f"{d * 24 + h}:{m:02}:{s:02}")

    assert {read(each) for each in written for read in (as_duration, parse_lifetime)} == {total}
    assert as_duration(f" {total:.0f} ") == total


@seeded
@given(st.integers(100, 999), st.text("0129", min_size=1, max_size=3), st.sampled_from(["", ".0", ".04"]))
def test_a_version_keeps_every_digit_or_is_refused(major, minor, patch):
    text = f"{major}.{minor}{patch}"
    unquoted = yaml.safe_load(text)

    assert driver_version(f" {text} ", "version") == text
    for read in (driver_version, toolkit_version, exact_version):
        if patch:
            assert read(unquoted, "version") == text
        else:
            with pytest.raises(FleetError, match="quotes"):
                read(unquoted, "version")


@seeded
@given(st.sampled_from(["", "nvidia.com/"]), WORD, WORD | st.just(""), st.sampled_from(EFFECTS))
def test_a_taint_reads_back(prefix, name, value, effect):
    taint = Taint(prefix + name, value, effect)

    assert {
        parse_taint(each) for each in (str(taint), taint.as_json(), f" {taint.key} = {value} : {effect.upper()}")
    } == {taint}


@seeded
@given(
    st.dictionaries(WORD, st.tuples(st.integers(0, 5), WORD, WORD), min_size=1, max_size=4), st.sampled_from(["", " "])
)
def test_a_selector_admits_the_nodes_that_its_terms_describe(terms, gap):
    forms = ("{0}", "!{3}{0}", "{0}{3}={3}{1}", "{0}{3}!={3}{1}", "{0} in{3}({1},{3}{2})", "{0} notin ({3}{1},{2})")
    text = f"{gap},{gap}".join(forms[form].format(key, a, b, gap) for key, (form, a, b) in terms.items())

    for rule, (key, (form, a, b)) in zip(requirements_in(text), terms.items(), strict=True):
        for label in (None, a, b, "other"):
            truth = (label is not None, label is None, label == a, label != a, label in (a, b), label not in (a, b))
            assert (rule.key, rule.admits(label)) == (key, truth[form])
    selector = Selector.parse(text)
    assert all(rule.admits(selector.sample_labels().get(rule.key)) for rule in selector.requirements)


def report_xml(gpus):
    body = "".join(
        f"<gpu>\n<product_name>NVIDIA L4</product_name>\n<fb_memory_usage><total>{memory} MiB</total></fb_memory_usage>"
        f"\n<processes><process_info><pid>7</pid><process_name>{escape(name)}</process_name></process_info></processes>"
        "\n</gpu>\n"
        for memory, name in gpus
    )
    return f"<nvidia_smi_log>\n<driver_version>580.10</driver_version>\n{body}</nvidia_smi_log>\n"


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 10**6), TEXT.map("./{}x".format)), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", " \n\n", "\n2027-01-01T00:00:00.5Z "]),
)
def test_a_report_gives_its_gpus_whatever_ends_its_lines(gpus, ending):
    report = parse_report("\N{BYTE ORDER MARK}starting\n" + report_xml(gpus).replace("\n", ending))

    assert report["driver_version"] == "580.10"
    assert [(gpu["memory_total_mib"], gpu["processes"][0]["name"]) for gpu in report["gpus"]] == gpus


@seeded
@given(
    st.dictionaries(
        WORD | TEXT,
        st.dictionaries(WORD, TEXT, max_size=2),
        max_size=3,
    ),
    st.data(),
)
def test_a_toml_edit_changes_one_setting_as_a_real_parser_sees_it(tables, data):
    text = "".join(
        f"[{json.dumps(table, ensure_ascii=False)}]  # a table\n"
        + "".join(f"  {key} = {json.dumps(value)} # was [x]\n" for key, value in entries.items())
        for table, entries in tables.items()
    )
    table = data.draw(st.sampled_from([*tables, "new.table"]))
    key, value = data.draw(st.sampled_from([*tables.get(table, ()), "new"])), data.draw(TEXT)

    changed = toml_text.assign(text, (table, key), json.dumps(value))

    assert tomllib.loads(changed) == tables | {table: tables.get(table, {}) | {key: value}}
    assert tomllib.loads(toml_text.remove(changed, (table,))) == {k: v for k, v in tables.items() if k != table}


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 10**6), TEXT.map("./{}x".format)), min_size=1, max_size=4),
    st.sampled_from([", ", ",", " ,  ", ",\N{NO-BREAK SPACE}"]),
    st.sampled_from(["\n", "\r\n", "\n \n", "\n,,\n"]),
)
def test_a_list_of_processes_never_loses_one(jobs, comma, ending):
    rows = [("pid", "process_name", "used_gpu_memory [MiB]"), *((str(pid), name, "5 MiB") for pid, name in jobs)]
    text = ending.join(map(comma.join, rows))

    assert [(each["pid"], each["name"]) for each in parse_report(f"{text}\ndone, exit 0")["processes"]] == jobs
    with pytest.raises(FleetError, match="does not fit its header"):
        parse_report(f"{text}\n7, cut sho")


def hcl(value):
    if isinstance(value, dict):
        return "{\n" + "".join(f'"{key}" = {hcl(each)} # note\n' for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(hcl, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")


@settings(seeded, max_examples=40)
@given(value=DATA, ending=st.sampled_from(["\n", "\r\n"]))
def test_a_terraform_variable_reads_back(tmp_path, value, ending):
    for text in (f"node_pools = {hcl(value)}\n", json.dumps({"node_pools": value}, indent=1)):
        (tmp_path / "vars").write_bytes(text.replace("\n", ending).encode("utf-8-sig"))

        assert read_variable(tmp_path / "vars", "node_pools") == value


def packet(tag, body, old):
    if old:
        return bytes([0x81 | tag << 2]) + len(body).to_bytes(2, "big") + body
    extra = len(body) - 192
    return bytes([0xC0 | tag, *([len(body)] if extra < 0 else [192 + (extra >> 8), extra & 255])]) + body


@seeded
@given(st.lists(st.tuples(st.integers(1, 600), st.booleans()), min_size=1, max_size=3), st.binary(max_size=20))
def test_each_key_of_a_keyring_is_found_by_its_fingerprint(shapes, noise):
    keys = {}
    for number, (size, old) in enumerate(shapes):
        body = bytes([4, number]) + bytes(size)
        fingerprint = hashlib.sha1(packet(6, body, old=True)).hexdigest().upper()
        keys[fingerprint] = packet(6, body, old) + packet(13, noise, old)
    ring = b"".join(keys.values())

    for content in (ring, openpgp.armoured(ring), openpgp.armoured(ring).replace(b"\n", b"\r\n")):
        assert openpgp.keys_in(content) == keys
    assert openpgp.keys_in(ring[:-1]) == openpgp.keys_in(b"<html>" + noise) == {}


def grub_menu(releases):
    def entry(title, name, release):
        return (
            f"menuentry '{title}' --class os $menuentry_id_option '{name}' {{\n\tlinux /boot/vmlinuz-{release} ro\n}}\n"
        )

    inner = "".join(
        entry(f"Linux {release}{note}", f"gnulinux-{release}-{kind}", release)
        for release in releases
        for note, kind in (("", "advanced"), (" (recovery mode)", "recovery"))
    )
    top = entry("Linux", "gnulinux-simple", releases[0])
    return f"set default=\"${{saved_entry}}\"\n{top}submenu 'More' $menuentry_id_option 'more' {{\n{inner}}}\n"


@seeded
@given(st.lists(st.integers(1, 120).map("6.1.0-{}-amd64".format), min_size=1, max_size=5, unique=True))
def test_a_grub_path_boots_its_kernel_in_any_order_of_the_menu(releases):
    paths = grub.entry_paths(grub_menu(releases))

    assert [grub.next_kernel(grub_menu(releases[::-1]), {"saved_entry": paths[each]}) for each in releases] == releases
    assert grub.next_kernel(grub_menu(releases), {}) == releases[0]


@seeded
@given(secret=st.binary(min_size=1, max_size=40), profile=TEXT.map("p{}".format), padded=st.booleans())
def test_a_crusoe_profile_gives_its_secret(tmp_path, monkeypatch, secret, profile, padded):
    encoded = base64.urlsafe_b64encode(secret).decode().rstrip("" if padded else "=")
    name = json.dumps(profile)
    text = f'profile = {name}\r\n[{name}]\r\naccess_key_id = " id "\r\nsecret_key = "{encoded}"\r\n'
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".crusoe").mkdir(exist_ok=True)
    (tmp_path / ".crusoe/config").write_bytes(text.encode("utf-8-sig"))

    config = crusoe_config.CrusoeConfig.load(dict.fromkeys(crusoe_config.CRUSOE_OPTIONS))

    assert (config.login.id, config.login.secret) == ("id", secret)


@seeded
@given(TEXT, st.text(max_size=80) | TEXT)
def test_any_name_gives_a_valid_vm_label_that_marks_it_alone(fleet, name):
    text = label_for(Mark(fleet, "", name), "0123456789abcdef", Terms(True, 0xFFFFFFFF))

    assert len(text) <= 63
    assert text[0].isalpha()
    assert set(text) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")
    marks = (Mark(fleet, "", name), Mark(fleet, "", name + " "), Mark(fleet + "x", "", name))
    assert [is_marked(text, each) for each in marks] == [True, False, False]


@seeded
@given(st.lists(DATA, max_size=3))
def test_manifests_are_the_same_as_documents_a_list_or_json(specs):
    objects = [{"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec} for spec in specs]
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    stream = "---\n# nothing\n---\n" + yaml.safe_dump_all([*objects, None], allow_unicode=True) + "---\n"

    for written in (objects, listed, stream, stream.replace("\n", "\r\n"), yaml.safe_dump(listed), json.dumps(listed)):
        assert load_manifests(written, None) == objects


@seeded
@given(WORD.map("b{}x".format), st.lists(WORD, max_size=3).map("/".join), st.sampled_from(["", "/"]))
def test_a_journal_url_gives_its_parts_and_a_refusal_never_quotes_it(bucket, prefix, slash):
    for scheme, head in (("s3", [bucket]), ("gs", [bucket]), ("azblob", [bucket, "journal"])):
        url = f"{scheme}://{'/'.join(head)}/{prefix}{slash}"
        assert parse_journal(url) == (scheme, (*head, prefix), "")
        with pytest.raises(FleetError) as refusal:
            parse_journal(f"{url}?sig=sesame")
        assert "sesame" not in str(refusal.value)


@seeded
@given(st.sampled_from(sorted(POOL_OPTIONS)), st.sampled_from(sorted(READERS)), DATA | st.floats())
def test_any_value_of_an_option_is_refused_by_its_key_or_stays_tidy(option, aks_key, value):
    refusals = {}
    try:
        once = tidied(POOL_OPTIONS, {option: value})
        assert tidied(POOL_OPTIONS, once) == once
    except FleetError as error:
        refusals[option] = str(error)
    try:
        parse_pools({"gpu": {aks_key: value}})
    except FleetError as error:
        refusals[aks_key] = str(error)

    assert [message for key, message in refusals.items() if key not in message] == []


TABLE = """| NVIDIA-SMI 580.10  Driver Version: 580.10  CUDA Version: 13.0 |
|   0  NVIDIA L4   Off |   00000000:01:00.0 Off |   0 |
| N/A  30C |   1MiB /  23034MiB |  0% |
| Processes: |
|    0   N/A  N/A  7   C   python   5MiB |
+---+
"""
SAMPLES = {
    "date": (lambda text: format_time(parse_time(text, "end_date")), "9999-12-31T23:59:59.5+01:00"),
    "duration": (parse_lifetime, "1d 2h 3.5m"),
    "version": (lambda text: driver_version(text, "version"), "580.178.04"),
    "taint": (parse_taint, "nvidia.com/gpu=present:NoSchedule"),
    "selector": (Selector.parse, "a in (b,c),!d,e!=f"),
    "xml": (parse_report, report_xml([(80, "python")])),
    "table": (parse_report, TABLE),
    "csv": (parse_report, "pid, process_name, used_gpu_memory [MiB]\n7, python, 5 MiB\n"),
    "toml": (toml_text.settings, '[a."b"]\nc = [\n"d", # e\n]\nf = """g"""\n'),
    "manifest": (lambda text: load_manifests(text, None), "apiVersion: v1\nkind: &a A\nmetadata: {name: *a}\nb: 0x1\n"),
    "journal": (parse_journal, "k8s://gpufleet/journal?context=a"),
}


@pytest.mark.parametrize("name", SAMPLES)
@seeded
@given(data=st.data())
def test_damaged_text_raises_nothing_but_our_own_error(name, data):
    parse, sample = SAMPLES[name]
    assert parse(sample)

    with contextlib.suppress(FleetError):
        parse(data.draw(damaged(sample)))
