"""The audit's page in a real browser. It needs no lab."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.plugin_utils._audit.view import page
from audit_samples import audited, eks, host, large_fleet, pool, reservation

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
# The page forbids scripts, so one that frames it does the measuring.
FRAME = """<!DOCTYPE html><body><script>
function measure(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const hosts = all('.hosts span').filter(each => each.offsetWidth >= 10);
  document.body.textContent = JSON.stringify({
    height: page.documentElement.scrollHeight,
    overflow: Math.max(...all('html, section').map(each => each.scrollWidth - each.clientWidth)),
    hosts: hosts.map(each => each.title),
    colours: new Set(hosts.map(each => frame.contentWindow.getComputedStyle(each).backgroundColor)).size,
    bars: all('.bar').map(each => each.offsetWidth),
    slow: all('.dot.failed').map(each => [each.title.split(':')[0],
      each.offsetLeft / each.parentNode.offsetWidth < 0.67]),
    active: all('script, img, a, link, iframe, [src], [href], [onclick]').length,
    text: page.body.innerText,
  });
}
</script><iframe src="audit.html" width="1200" height="400" onload="measure(this)"></iframe>"""


@pytest.fixture
def show(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")

    def measured(report):
        (tmp_path / "audit.html").write_text(page(report))
        (tmp_path / "frame.html").write_text(FRAME)
        command = [chromium, *FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        command += [f"--user-data-dir={tmp_path}/profile", "--allow-file-access-from-files", "--dump-dom"]
        dom = subprocess.run(
            [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120, check=True
        ).stdout
        return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))

    return measured


def test_a_thousand_hosts_fit_on_two_screens(show):
    shown = show(large_fleet())

    assert (len(set(shown["hosts"])), shown["colours"]) == (1000, 5)
    assert shown["height"] < 2000
    assert (shown["overflow"], shown["active"]) == (0, 0)
    assert shown["slow"] == [["gpu0334", True], ["gpu0208", True]]
    # The pools cost 48, 27, 41.88 and 66.96 USD an hour.
    assert [round(66.96 * width / max(shown["bars"])) for width in shown["bars"]] == [48, 27, 42, 67]
    for text in ("183.84 + unknown", "could not be read", "gpu0334 at 43%", "gpufleet.core.validate --limit gpu0412"):
        assert text in shown["text"]


def test_names_from_outside_stay_text(show):
    name = '"><img src=x onclick=alert(1)></span><script>{{ 7 * 191 }}</script>'
    clusters = [eks([pool(name)], [reservation(name=name, instance_type=name)])]

    shown = show(audited(clusters=clusters, hosts=[host(name, loaded=name, kernel=name, gpus={"problems": [name]})]))

    assert (shown["active"], shown["hosts"]) == (0, [f"{name}: unhealthy"])
    assert f"ml-east/{name}" in shown["text"]
    assert "1337" not in shown["text"]
