"""Real git, and small models to commit."""

import json
import shutil
import subprocess

import pytest

import nnefkit
from support import floats, graph_text, invoke

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")


def git(*arguments, status=0):
    done = subprocess.run(["git", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout


def commit():
    git("add", "--all")
    git("commit", "--message", "A model")


def model(op="relu", seed=0):
    body = f"w = variable(shape = [3], label = 'layer/w');\n    y = {op}(x * w);"
    return nnefkit.loads(graph_text(body, {"x": (3,)}), {"layer/w": floats(3, seed=seed)})


def kinds(*locations):
    done = invoke("diff --format json --", *locations)
    assert done.status < 2, done.err
    return [change["kind"] for change in json.loads(done.out)["changes"]]


def fork(base, ours, theirs):
    """Commit what three functions write, on the branches main and other. Ends on main."""
    base()
    commit()
    git("switch", "--create", "other")
    theirs()
    commit()
    git("switch", "main")
    ours()
    commit()
