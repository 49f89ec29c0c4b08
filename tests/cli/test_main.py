import json
import os
import subprocess
import sys
import warnings

import pytest

import jaxsched
from jaxsched.cli import COMMANDS
from jaxsched.cli.commands import schedule as schedule_command
from jaxsched.problem import InputWarning


def heavy_imports(*commands):
    """The slow libraries that a fresh interpreter has loaded after these commands."""
    script = (
        "import sys; from jaxsched.cli import main\n"
        f"assert not any(main(words) for words in {commands!r})\n"
        "print(*sorted({'jax', 'matplotlib', 'matplotlib.pyplot'} & set(sys.modules)), sep=',')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_help_imports_nothing_heavy():
    assert heavy_imports(["--help"], ["--version"], *([name, "--help"] for name in COMMANDS)) == ""
    assert heavy_imports(["benchmarks"], ["benchmarks", "mixed50-v1"]) == ""


def test_heft_imports_matplotlib_only_to_draw_and_never_jax(tiny):
    plain = ["schedule", tiny, "--method", "heft", "--out", "s.csv", "--out", "s.trace.json"]
    assert heavy_imports(plain, ["check", tiny, "s.csv"]) == ""
    assert heavy_imports([*plain, "--out", "s.svg"]) == "matplotlib"


def test_help_and_version(cli):
    assert cli("--version") == (0, f"jaxsched {jaxsched.__version__}\n", "")
    assert all(f"  {name} " in cli("--help").out for name in ("train", "schedule", "check"))
    assert "--devices SPEC" in cli("help", "check").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "usage: jaxsched COMMAND"),
        (["shedule"], "did you mean 'schedule'?"),
        (["schedule"], "at least one graph file"),
        (["schedule", "a.json", "--jsn"], "--json"),
        (["schedule", "a.json", "--bandwidth", "fast"], "--bandwidth"),
        (["schedule", "a.json", "--dim", "batch"], "as in batch=8"),
        (["check", "a.json"], "SCHEDULE"),
    ],
)
def test_bad_usage(cli, words, message):
    status, out, err = cli(*words)
    assert (status, out) == (2, "")
    assert message in err


def test_a_warning_is_one_line(cli, monkeypatch):
    def run(options):
        warnings.warn("a.dot: odd\n  and used \x1b[0m", InputWarning, stacklevel=1)
        return 0

    monkeypatch.setattr(schedule_command, "run", run)
    assert cli("schedule", "a.dot") == (0, "", "warning: a.dot: odd and used \\x1b[0m\n")


@pytest.mark.parametrize(
    ("stop", "outcome"),
    [
        (KeyboardInterrupt(), (130, "", "")),
        (OSError(28, "No space left", "a.svg"), (2, "", "error: a.svg: No space left\n")),
    ],
)
def test_an_interruption_has_no_traceback(cli, monkeypatch, stop, outcome):
    def run(options):
        raise stop

    monkeypatch.setattr(schedule_command, "run", run)
    assert cli("schedule", "a.dot") == outcome


def test_a_closed_pipe_ends_quietly(tiny):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jaxsched", "schedule", tiny]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_terminal_still_shows_every_name(tmp_path):
    graph = tmp_path / "g.json"
    graph.write_text(json.dumps({"format": "jaxsched/1", "tasks": [{"id": "Größe", "time": 1}]}))
    command = [sys.executable, "-m", "jaxsched", "schedule", graph]
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"Gr\\xf6\\xdfe" in subprocess.check_output(command, env=ascii_only)
