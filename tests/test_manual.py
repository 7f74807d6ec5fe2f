"""The manual's code runs, and its links lead somewhere. docs/architecture.md says how a block is marked."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import devices
import pytest
import typer

import hotloop
from hotloop.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^(?:<!-- (not run|needs): (.+) -->\n+)?```python\n((?s:.*?))^```$", re.MULTILINE)


def script_of(page):
    """Return the blocks that run, on the lines that they have in the page, and what they need."""
    text, script, needs = page.read_text("utf-8"), "", []
    for block in BLOCK.finditer(text):
        if block[1] != "not run":
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + block[3]
            needs += (block[2] or "").split()
    return script, needs


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if script_of(page)[0]])
def test_code_blocks_run(name, tmp_path):
    script, needs = script_of(PAGES[name])
    for need in needs:
        if need == "opencl":
            devices.require(need)
        elif not importlib.util.find_spec(need):
            devices._missing(f"{need} is not installed")
    path = tmp_path / f"page_{PAGES[name].stem}.py"
    path.write_text(script, "utf-8")
    result = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_links_and_named_files_exist(name):
    page = PAGES.get(name, ROOT / name)
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"(?s)```.*?```", "", text)):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), f"{target}#{anchor}"
    files = re.findall(r"(?<![\w/])(?:benchmarks|examples|tests|tools)/[\w/]+\.py", text)
    assert [each for each in files if not (ROOT / each).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if name != "README.md" and f"(docs/{name})" not in readme] == []


def settings():
    sources = "".join(path.read_text("utf-8") for path in Path(hotloop.__file__).parent.rglob("*.py"))
    return set(re.findall(r'"(HOTLOOP_\w+)"', sources))


def test_the_reference_has_every_public_name_and_setting():
    members = [name for name in dir(hotloop.Kernel) if not name.startswith("_")]
    names = {*hotloop.__all__, *members, *settings()}
    assert sorted(names - set(re.findall(r"`(\w+)", PAGES["reference.md"].read_text("utf-8")))) == []


def test_the_manual_names_nothing_that_is_gone():
    text = "".join(page.read_text("utf-8") for page in PAGES.values())
    assert set(re.findall(r"HOTLOOP_\w+", text)) <= settings()
    assert set(re.findall(r"\bhotloop\.([A-Za-z]\w*)", text)) <= set(hotloop.__all__)


def test_the_manual_has_every_subcommand_and_option():
    commands = {}
    for name, command in typer.main.get_command(app).commands.items():
        inner = getattr(command, "commands", {"": command})
        commands |= {f"{name} {each}".strip(): inner[each] for each in inner}
    listed = PAGES["command.md"].read_text("utf-8")
    assert [name for name in commands if f"`{name}" not in listed] == []
    text = "".join(page.read_text("utf-8") for page in PAGES.values())
    options = {x for command in commands.values() for each in command.params for x in each.opts if x[0] == "-"}
    assert options - set(re.findall(r"`(-[\w-]+)", text)) == set()
