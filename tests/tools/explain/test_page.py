"""The HTML report and the e-graph's files."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import eggtile as et

NAME = "<img src=x onerror=\"alert('é')\">\n&amp;"
SHOWN = NAME.replace("\n", "\\n")
RULE = "</code><script>é&"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)

# The report runs no script, so a page around it does the measuring.
HARNESS = """<!doctype html><meta charset=utf-8><pre id=out></pre>
<iframe src=report.html width=1200></iframe><iframe src=report.html width=400></iframe><script>
onload = () => out.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(f => {
  const d = f.contentDocument, box = e => e.getBoundingClientRect();
  const middles = s => [...d.querySelectorAll(s)].map(e => box(e).top + box(e).height / 2);
  const colours = ["light", "dark"].map(scheme => {
    d.documentElement.style.colorScheme = scheme;
    const style = getComputedStyle(d.body);
    return [style.color, style.backgroundColor].map(c => +c.match(/\\d+/)[0]);
  });
  return {colours, rows: middles(".row"), dots: middles(".listing .dot"),
    spill: d.documentElement.scrollWidth - d.documentElement.clientWidth,
    foreign: d.querySelectorAll("img, script").length,
    names: [...d.querySelectorAll(".row i")].map(e => e.textContent)};
}));</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.source = [], "", path.read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def layers(target, **options):
    x = et.tensor(NAME, (256, 512))
    for n in range(3):
        x = np.log(np.exp(x @ et.tensor(f"w{n}", (512, 512)))) + x
    return et.optimize(x, target, math="fast", **options)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (rules := folder / "<b>ü.egg").write_text(
        f';; <i>a</i>\n(rewrite (Log (Exp x)) x :name "{RULE}" :ruleset fast)', "utf-8"
    )
    layers("x86-64-v3", rules=rules, disable="fusion").report(path := folder / "report.html")
    return path


def test_it_is_whole_and_needs_nothing_else(report):
    page = Page(report)
    ids = [attrs["id"] for _, attrs in page.tags if "id" in attrs]
    assert len(ids) == len(set(ids))
    assert {attrs["href"] for _, attrs in page.tags if "href" in attrs} <= {f"#{i}" for i in ids}
    assert not re.search(r"url\(|@import|https?:", page.source)
    assert not [tag for tag, attrs in page.tags if tag in ("script", "link") or "src" in attrs]
    before, after = page.text.split("As compiled")
    assert "= log(" in before and "= log(" not in after
    assert "define internal void @kernel1(" in after and "shares the code of kernel 1" in after
    assert sum(tag == "polyline" for tag, _ in page.tags) == 8


def test_it_shows_the_derivation(report):
    steps = Page(report).text.split("Derivation")[2].split("Graph")[0]
    assert all(words in steps for words in (RULE, "np.log(np.exp(", "the program as written"))


def test_a_view_is_shown_by_its_subscripts(tmp_path):
    et.optimize(et.tensor(NAME, (4, 6))[:, 2:].T / 2).report(path := tmp_path / "report.html")
    assert f"= {SHOWN}[:, 2:].T" in Page(path).text
    assert f"{SHOWN}[:, 2:].T * 0.5" in Page(path).text
    assert "img" not in dict(Page(path).tags)


def test_users_text_stays_text(report):
    text = Page(report).text
    assert all(words in text for words in (SHOWN, RULE, "<b>ü.egg:2", "<i>a</i>"))


def test_each_gpu_kernel_has_its_code(tmp_path):
    pytest.importorskip("cuda.bindings.nvrtc")
    x = et.tensor("x", (1 << 22,))
    et.optimize(x / x.sum(), "cuda-sm80").report(path := tmp_path / "gpu.html")
    names = re.findall(r"Code of (\w+),.*?__global__ .*? (\w+)\(\n", Page(path).text, re.S)
    assert names == [(name, name) for name in ("kernel1_parts", "kernel1", "kernel2")]


@pytest.mark.parametrize("expr", [et.tensor("x", (0, 3)) + 1, et.tensor("x", ()), np.ones(3)])
def test_a_program_that_does_next_to_nothing(expr, tmp_path):
    et.optimize(expr).report(path := tmp_path / "r.html")
    assert "As compiled" in Page(path).text


@pytest.mark.skipif(not BROWSER, reason="there is no Chromium")
def test_in_a_browser(report, tmp_path):
    (harness := report.with_name("harness.html")).write_text(HARNESS)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    dom = subprocess.run([*command, harness.as_uri()], capture_output=True, timeout=120).stdout
    harness.write_bytes(re.search(rb'<pre id="out">(.*?)</pre>', dom, re.S)[1])
    wide, narrow = json.loads(Page(harness).text)
    for seen in (wide, narrow):
        assert seen["spill"] == seen["foreign"] == 0 and SHOWN in seen["names"]
        assert len(seen["rows"]) == 18
        np.testing.assert_allclose(seen["dots"], seen["rows"], atol=1)
        (ink, paper), (dark_ink, dark_paper) = seen["colours"]
        assert paper - ink > 180 and dark_ink - dark_paper > 180


def test_the_suffix_picks_the_form_of_an_egraph(tmp_path):
    program = et.optimize(np.exp(et.tensor("x", (5,))))
    program.egraph(tmp_path / "a.json")
    program.egraph(str(tmp_path / "s.egg"), layer="schedule")
    assert json.loads((tmp_path / "a.json").read_text())["root_eclasses"]
    assert "(constructor Use" in (tmp_path / "s.egg").read_text()
    for name, layer in (("a.txt", "algebra"), ("a.json", "fusion")):
        with pytest.raises(et.Error, match=r"test_page.py:\d+: .*(\.json or \.egg|layer must)"):
            program.egraph(tmp_path / name, layer)
    assert sorted(os.listdir(tmp_path)) == ["a.json", "s.egg"]


def test_a_file_is_replaced_through_its_link_or_not_at_all(tmp_path):
    program = et.optimize(np.exp(et.tensor("x", (5,))))
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    program.report(link)
    assert link.is_symlink() and real.stat().st_size and real.stat().st_mode & 0o777 == 0o600
    for path in (tmp_path, tmp_path / "no" / "r.html", None):
        with pytest.raises(et.Error, match=r"test_page.py:\d+: (cannot write|a path is)"):
            program.report(path)
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]
