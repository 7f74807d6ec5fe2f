"""The table, the trace, the page and the command. With DEVICES=required, a missing Chromium fails its test."""

import itertools
import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from devices import _missing, use
from oracle import forget_in_memory
from typer.testing import CliRunner

import hotloop
from hotloop.cli.main import app
from hotloop.profiling import roofline
from hotloop.runtime.native import thread_count

MARKUP = '</td></table><script>document.title = 1</script><img src=x onerror="document.title = 2"> &amp; é'
SOURCE = f"""\
import sys

import numpy as np

import hotloop


@hotloop.jit
def work(a, b):
    s = 0.0
    for i in range(a.size):  # <b>&lt;\x1b[2J
        s += np.sin(a[i])  # {MARKUP}
    return s, b * 2


if __name__ == "__main__":
    work(np.ones(50_000), np.ones(200_000))
    print(sys.argv[1:])
    sys.exit(3) if "exit" in sys.argv else 1 / ("fail" not in sys.argv)
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / ("model.py" if os.name == "nt" else '<i>"model".py')
    path.write_text(SOURCE, encoding="utf-8")
    return path


@pytest.fixture
def measured(script):
    kernel = runpy.run_path(str(script))["work"]
    with hotloop.profile() as profile:
        for _ in range(2):
            kernel(np.ones(50_000), np.ones(200_000))
    return profile


def test_the_table_has_a_row_for_each_region(measured):
    heading, *rows = str(measured).splitlines()
    assert heading.split()[:4] == ["line", "kernel", "calls", "time"]
    assert {tuple(each.split()[:3]) for each in rows[:2]} == {
        (f"{os.path.basename(x.file)}:{x.line}", "work", "2") for x in measured.regions
    }
    assert {each.line for each in measured.regions} == {11, 13} and "compiling" in rows[-1]
    assert "\x1b" not in str(measured) and "\\x1b[2J" in str(measured)
    assert (
        "No kernel was called" in str(hotloop.profile()) and "No kernel was called" in hotloop.profile()._repr_html_()
    )


def test_the_roofline_is_measured_once_and_not_profiled(measured, monkeypatch):
    with hotloop.profile() as outer:
        found = measured.regions[0].roofline
    assert not outer.kernels and min(*found.operations.values(), *found.bandwidths.values()) > 0
    monkeypatch.setattr(roofline, "_measure_cpu", None)
    forget_in_memory(roofline.rooflines)
    assert measured.regions[0].roofline == found
    hotloop.set_threads(1)
    assert roofline.roofline_of("cpu", 2).name.endswith("2 threads") and thread_count() == 1
    product = next(each for each in measured.regions if each.line == 13)
    assert product.intensity == pytest.approx(1 / 16, rel=0.01) and product.bound in found.bandwidths
    assert product.efficiency == pytest.approx(product.bytes / product.seconds / found.bandwidths[product.bound])


def test_a_device_has_its_own_roofline_and_track(script, monkeypatch, tmp_path):
    context = use("opencl", monkeypatch)
    with hotloop.profile() as profile:
        runpy.run_path(str(script))["work"](np.ones(50_000), np.ones(200_000))
    region = next(each for each in profile.regions if each.line == 13)
    assert (region.device, region.bound, region.roofline.name) == (context.name, "memory", context.driver.device.name)
    assert f"copies to {context.name}" in str(profile)
    profile.save(tmp_path / "trace.json")
    track, *events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    own = [each for each in events if each["tid"] == track["tid"]]
    assert track["args"] == {"name": context.name} and {each["cat"] for each in own} == {"region", "transfer"}
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(own))


def test_the_trace_has_each_call_with_its_regions_inside(measured, tmp_path):
    measured.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels, regions, compiles = ([x for x in events if x["cat"] == kind] for kind in ("kernel", "region", "compile"))
    assert (len(kernels), len(regions), [each["name"] for each in compiles]) == (
        2,
        4,
        ["compile work", "instrument work"],
    )
    for kernel, region in zip([x for x in kernels for _ in range(2)], regions, strict=True):
        assert kernel["tid"] == region["tid"] and region["ph"] == "X" and region["args"]["line"] in (11, 13)
        assert kernel["ts"] <= region["ts"] <= region["ts"] + region["dur"] <= kernel["ts"] + kernel["dur"] + 1e-6
    with pytest.raises(ValueError, match=r"\.json or \.html"):
        measured.save(tmp_path / "trace.txt")


@pytest.fixture
def browser():
    from selenium import webdriver

    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (chromium and driver):
        _missing("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = "gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for each in ("--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet), *as_root):
        options.add_argument(each)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_page_in_a_browser(measured, script, browser, tmp_path):
    def find(selector):
        return browser.find_elements("css selector", selector)

    measured.save(tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert browser.title == "hotloop profile" and not find("script, img, b, i, link, iframe")
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert not browser.get_log("browser")
    assert f"        s += np.sin(a[i])  # {MARKUP}" in [each.get_property("textContent") for each in find(".source")]
    assert [each.text for each in find("h3")] == [str(script)]

    (plot,), points = find("svg"), find("circle")
    assert len(points) == 2 and len(find(".roof")) == 6
    for each in (*points, *find("svg text")):
        box, frame = (browser.execute_script("return arguments[0].getBoundingClientRect()", x) for x in (each, plot))
        assert box["width"] and frame["left"] <= box["left"] and box["right"] <= frame["right"]
        assert frame["top"] - 2 <= box["top"] and box["bottom"] <= frame["bottom"]
    # The sine does far more for each byte.
    places = {region.line: point.rect["x"] for region, point in zip(measured.regions, points, strict=True)}
    assert places[11] > places[13] + 100

    next(each for each in find(".regions a") if each.text.endswith(":13")).click()
    assert [each.text.strip() for each in find("tr:target .source")] == ["return s, b * 2"]

    # What a notebook shows has no policy to protect it.
    (tmp_path / "cell.html").write_text(measured._repr_html_(), encoding="utf-8")
    browser.get((tmp_path / "cell.html").as_uri())
    assert len(find(".regions tr")) == 3 and not find("script, img, b, i")


@pytest.mark.parametrize("argument, status", [("--repeat", 0), ("exit", 3), ("fail", 1)])
def test_the_command_runs_a_script_and_reports_however_it_ends(script, tmp_path, monkeypatch, argument, status):
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    result = CliRunner().invoke(
        app, ["profile", "-o", str(tmp_path / "x.json"), "--regions", "99, 11", str(script), argument]
    )
    assert (result.exit_code, result.stdout) == (status, f"[{argument!r}]\n")
    assert "for i in range(a.size)" in result.stderr and ("ZeroDivisionError" in result.stderr) == (status == 1)
    assert [each["line"] for each in json.loads((tmp_path / "x.json").read_text())["otherData"]["regions"]] == [11]


@pytest.mark.parametrize(
    "options",
    [["-o", "x.txt"], ["-o", "absent/x.html"], ["-o", f"{__file__}/x.html"], ["--regions", "all"], ["--repeat", "-1"]],
)
def test_the_command_refuses_bad_options_before_it_runs(script, options):
    result = CliRunner().invoke(app, ["profile", *options, str(script)])
    assert (result.exit_code, result.stdout) == (2, "") and result.stderr.startswith("hotloop: ")


def test_a_script_lasts_as_long_as_its_threads_and_stays_the_main_module(tmp_path):
    (tmp_path / "late.py").write_text(
        "import atexit, concurrent.futures, hotloop, pickle, sys, threading\n"
        "class State: pass\n"
        "@hotloop.jit\ndef late(x):\n    return x + 1\n"
        "def work():\n    threading.main_thread().join()\n    print(late(1), sys.argv)\n"
        "(idle := concurrent.futures.ThreadPoolExecutor()).submit(int)\n"
        "threading.Thread(target=work).start()\n"
        "atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State()))) is State))\n"
    )
    words = sys.executable, "-m", "hotloop", "profile", "late.py"
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True)
    assert result.stdout == "2 ['late.py']\nTrue\n" and "late: 1 call" in result.stderr


def test_a_line_with_no_loop_and_a_notebook_are_pointed_out(tmp_path):
    with hotloop.profile([9999, "model.py:3"]) as profile:
        hotloop.jit(lambda x: x + 1)(np.ones(9))
    assert "on line 9999 has run.\nNo loop that starts on line 3 of model.py" in str(profile)
    (notebook := tmp_path / "tour.IPYNB").write_text("{}")
    refusal = CliRunner().invoke(app, ["profile", str(notebook)])
    assert refusal.exit_code == 2 and "notebook" in refusal.output
