"""Runs the examples of every page, top to bottom, in a folder that holds a copy of `examples/`.

python blocks run in one namespace. A block marked `title="PATH"` is written to that file. In
console blocks each `$` line runs in a shell, and must print what follows it, where `...` stands
for any text. Other blocks are only shown.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_GLOBAL": os.devnull,
}


def has_examples(page):
    return any(kind in ("python", "console") for kind, _, _ in BLOCK.findall(page.read_text()))


def run_console(block):
    for command, expected in COMMAND.findall(block):
        done = subprocess.run(
            command,
            shell=True,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0 or expected and done.returncode == 1, done.stdout
        assert doctest.OutputChecker().check_output(expected, done.stdout, LOOSELY), done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if has_examples(p)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for kind, title, block in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(block)
        elif kind == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif kind == "console":
            run_console(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
