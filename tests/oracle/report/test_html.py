"""The HTML report, as a browser lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OPTIONS = """--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --allow-file-access-from-files"""
MARKUP = "<img src=x onerror=alert(1)>"

CHECKS = f"""
@op(inputs={{"x": Array("rows cols", ["float32", "float16"])}},
    dims={{"rows": Dim(max=4), "cols": Dim(max=300)}})
def third(x):
    return (x.astype(jnp.float32) / 3).astype(x.dtype)

@third.subject(framework="numpy")
def right(x):
    return (x.astype(np.float32) / 3).astype(x.dtype)

@third.subject(framework="numpy")
def tail(x):
    y = right(x)
    y[:, max(x.shape[1] // 4 * 4, 4) :] += 1
    return y

@third.subject(framework="numpy", name={MARKUP!r})
def raises(x):
    raise ValueError("</pre><script>alert(1)</script>")

@third.subject(framework="numpy", requires=["no_such_module"])
def absent(x): ...
"""

# The report allows no script, so a page around it does the measuring.
FRAME = """<iframe src="report.html" width="1200" height="900" onload="measure(this)"></iframe>
<script>function measure(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const seen = (x) => x.getBoundingClientRect().width > 0 && x.getBoundingClientRect().height > 0;
  const texts = (selector) => all(selector).filter(seen).map((x) => x.textContent);
  document.body.textContent = JSON.stringify({
    shown: Object.fromEntries(SELECTORS.map((s) => [s, texts(s)])),
    active: all("script, img, link, iframe, [src]").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
}</script>"""
SELECTORS = [
    "#verdicts .badge", "#verdicts a", "#result0 .used .bar", "#result0 .coverage .chip",
    "#result1 .map .wrong", "#result1 .survey .fail", "#result1 .survey .pass", "#result1 .hint",
    "#result1 .command", "#result2 pre", "#result3 li", "#time dd i",
]  # fmt: skip


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: sudo apt-get install chromium")
def test_a_browser_shows_every_part_and_fetches_nothing(write, cli, tmp_path):
    write(CHECKS)
    assert cli("check", "checks.py", "--html", "report.html").returncode == 1
    frame = write(FRAME.replace("SELECTORS", json.dumps(SELECTORS)), "frame.html")
    browse = [CHROMIUM, *OPTIONS.split(), f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    dom = subprocess.run([*browse, frame.as_uri()], capture_output=True, text=True, timeout=120)
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout, re.DOTALL)[1]))
    shown = page.pop("shown")

    assert page == {"active": 0, "fetched": 0, "overflows": False}
    assert [selector for selector in SELECTORS if not shown[selector]] == []
    assert shown["#verdicts .badge"] == ["pass", "fail", "fail", "not_run"]
    assert shown["#verdicts a"] == ["right", "tail", MARKUP, "absent"]
    assert "</pre><script>" in shown["#result2 pre"][0]
    covered = {chip.split()[0] for chip in shown["#result0 .coverage .chip"]}
    assert covered >= {"float32", "float16", "contiguous", "transposed"}
    assert "column 4: 100% wrong" in shown["#result1 .map .wrong"][0]
    assert "only the last tile" in shown["#result1 .hint"][0]
    assert cli(*shown["#result1 .command"][0].split()[1:]).returncode == 1
