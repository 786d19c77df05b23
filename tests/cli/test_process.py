"""How the command behaves as a process."""

import os
import signal
import subprocess
import sys

import pytest

from nnefkit.cli import COMMANDS
from support import ROOT, invoke, model_of, run_command

NNEFKIT = [sys.executable, "-m", "nnefkit"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option_has_help(command):
    from nnefkit.cli import nnefkit

    found = nnefkit.get_command(None, command)
    assert found.help and all(p.help for p in found.params if p.param_type_name == "option")
    assert invoke(f"{command} --help").status == 0


def test_a_wrong_call_exits_with_2():
    assert invoke("rnu").status == invoke("run").status == invoke("").status == 2


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*NNEFKIT, "info", ROOT / "examples/front_end"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_quietly():
    process = subprocess.Popen(
        [*NNEFKIT, "fmt", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdin.write(b" " * (1 << 20))  # more than a pipe holds, so it returns once fmt reads
    process.stdin.flush()
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, errors.strip()) == (130, b"")


def test_a_name_stays_text_in_any_locale(tmp_path):
    name = 'i"\x1b[31m[bold]é"'
    model_of(f"{name} = neg(x);", {"x": [1]}, name, dialect="tract").save(tmp_path)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = run_command("run", tmp_path, "--random", "--dialect", "tract", env=ascii_only)
    assert done.returncode == 0 and "\\x1b[31m[bold]\\xe9" in done.stdout
