"""The manual's tutorials work as they are written, its generated pages are fresh, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from card_fixtures import write_xclbin

from mpfast.commands.main import COMMANDS, build_parser, main
from mpfast.readers.hdf5 import conventions

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
SOURCES = ["Makefile", ".ci/run", "make/*.mk", "python/**/*.py", "hls/**/*.hpp", "rtl/**/*.sv", "benchmarks/*.py"]

# A block of commands, with the comment just before it and the output just after it, if it has them.
STEP = re.compile(r"(?:<!-- ([^\n]*) -->\n)?```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
NOT_RUN = "not run by the tests"


class Reader:
    """Types a page's commands into a shell, and compares what they print with the page."""

    def __init__(self, folder):
        self.programs, self.exported, self.folder = folder / "programs", folder / "exported", folder / "work"
        self.programs.mkdir()
        self.folder.mkdir()
        self.exported.touch()
        path = os.pathsep.join([str(self.programs), sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
        self.environment.pop("HDF5_PLUGIN_PATH", None)

    def install(self, name, *command):
        (self.programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (self.programs / name).chmod(0o755)

    def follow(self, text):
        """Returns how many blocks it ran. Variables that one block exports are there for the next."""
        steps = [step for step in STEP.findall(text) if step[0] != NOT_RUN]
        exported = shlex.quote(str(self.exported))
        for comment, commands, expected in steps:
            script = f". {exported}\n{commands}status=$?\nexport -p > {exported}\nexit $status"
            merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "check": False}
            done = subprocess.run(["bash", "-ec", script], cwd=self.folder, env=self.environment, **merged)
            assert done.returncode == int(comment.removeprefix("exits with ") or 0), commands + done.stdout
            assert shows(expected, done.stdout), f"{commands}printed:\n{done.stdout}"
        return len(steps)


def shows(expected, printed):
    """Tells whether each expected line is a line of `printed`, where "..." stands for anything.

    Lines that count simulated frames may have other numbers, since those depend on the version of NumPy.
    """
    for line in expected.splitlines():
        pattern = re.escape(line).replace(re.escape("..."), ".*").replace(r".*\ ", ".*")
        pattern = re.sub(r"\d+", r"\\d+", pattern) if " misses" in line else pattern
        if not re.search(f"^{pattern}$", printed, re.MULTILINE):
            return False
    return True


def section(page, heading):
    return (DOCS / page).read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def test_the_scientists_tutorial(tmp_path):
    reader, real = Reader(tmp_path), os.environ.get("MPFAST_INDEXAMAJIG")
    reader.install("indexamajig", *([real] if real else [sys.executable, ROOT / "tests/indexamajig_stand_in.py"]))
    assert reader.follow((DOCS / "tutorials/first-run.md").read_text(encoding="utf-8")) >= 10
    assert not (reader.folder / "raw/run7.h5").exists()
    assert (reader.folder / "archive/run7/run7.h5").exists() and (reader.folder / "frame-0.png").exists()


@pytest.mark.tools
def test_the_hardware_engineers_tutorial(tmp_path):
    """It changes the sources, so it runs in a copy of the checkout. AMD's tools are stand-ins."""
    reader = Reader(tmp_path)
    clone = reader.folder
    for part in "python/mpfast", "rtl", "hls", "host", "platforms", "make":
        shutil.copytree(ROOT / part, clone / part, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "Makefile", ".gitignore":
        shutil.copy(ROOT / file, clone)
    subprocess.run("git init -q && git add -A", shell=True, cwd=clone, check=True)
    for tool in "v++", "vivado":
        reader.install(tool, sys.executable, "-IS", ROOT / "tests/xclbin/stand_in.py", tool)
    reader.environment |= {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")} | {
        "PYTHONPATH": str(clone / "python"),
        "MAKEFLAGS": f"PACKAGE= BIN={Path(sys.executable).parent}",  # in place of the tutorial's own .venv
        "STAND_IN_CALLS": str(tmp_path / "calls"),
        "STAND_IN_XCLBIN": str(write_xclbin(tmp_path / "made.xclbin", mhz=300)),
    }
    assert reader.follow((DOCS / "tutorials/first-kernel.md").read_text(encoding="utf-8")) >= 7
    assert (clone / "build/example/keypoints.fst").exists()
    assert (clone / "build/xclbin/u280-hw-rtl/mpfast.xclbin").exists()
    assert subprocess.run(["git", "diff", "--quiet"], cwd=clone, check=False).returncode == 0


def test_the_pump_probe_example(tmp_path):
    assert Reader(tmp_path).follow(section("guides/pump-probe.md", "Try it on a simulated run")) == 1


def test_the_guides_new_convention_reads_its_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = (DOCS / "guides/adding-a-layout.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    monkeypatch.setattr(conventions, "CONVENTIONS", (names["Acme"], *conventions.CONVENTIONS))
    ((_, command, expected),) = STEP.findall(page)
    assert main(command.split()[1:]) == 0
    assert expected and shows(expected, printed := capsys.readouterr().out), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_on_a_page_are_accepted(page):
    blocks = "".join(commands for _, commands, _ in STEP.findall(page.read_text(encoding="utf-8")))
    for call in re.findall(r"^[^#\n]*?(?<!\S)mpfast ([^#&>|\n]*)", blocks.replace("\\\n", ""), re.MULTILINE):
        if "$" not in call:
            build_parser(COMMANDS).parse_args(shlex.split(call))


def test_the_generated_pages_are_fresh():
    for path, text in runpy.run_path(str(ROOT / "make/reference_pages.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is out of date: run `make reference`"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    """This is for readers of the plain Markdown. `make docs` checks the links of the website."""
    links = re.findall(r"\]\(([^):]+)\)", prose(page))
    assert not [link for link in links if not resolves(page, link)]


def test_the_contents_list_every_page():
    contents = prose(DOCS / "README.md")
    pages = (page.relative_to(DOCS) for page in DOCS.rglob("*.md") if page.name != "README.md")
    assert not [page for page in pages if f"({page})" not in contents]


def test_the_pages_that_the_code_names_exist():
    texts = (path.read_text(encoding="utf-8") for pattern in SOURCES for path in ROOT.glob(pattern))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]
