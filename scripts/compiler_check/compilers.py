"""Find or install a compiler, and run it in a process of its own, since it may crash."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory

from compiler_check.counts import Counts
from jaxsched.training.run.targets import Target, compiler_folder, has_compiler

SCRIPTS = Path(__file__).resolve().parents[1]
# Each of these would have another program compiled than the one that users get.
NOT_INHERITED = "XLA_FLAGS", "JAXSCHED_OPS", "JAX_DISABLE_MOST_OPTIMIZATIONS"
TARGETS = {
    name.partition(":")[0]: Target.named(name)
    for name in ("h100:1x1", "v4:2x2x1", "v5e:2x2", "v5p:2x2x1", "v6e:2x2")
}


class CompilerError(Exception):
    """A compiler is missing, or did not turn a program into what it should."""


def requirements(platform: str) -> list[str]:
    """The packages that hold the compiler for the installed JAX."""
    if platform == "gpu":
        return [f"jax-cuda13-{part}=={version('jax')}" for part in ("pjrt", "plugin")]
    listed = (line.partition(";")[0].strip() for line in requires("jax") or ())
    return [next(line for line in listed if line.startswith("libtpu"))]


def require(platform: str) -> None:
    if not has_compiler(platform):
        wanted = " ".join(requirements(platform))
        raise CompilerError(f"{wanted} is missing; scripts/check_accelerators.py has --install")


def install(platform: str) -> None:
    if has_compiler(platform):
        return
    wanted, home = requirements(platform), compiler_folder(platform)
    home.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home.parent) as scratch:  # so that no half of one is ever found
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", f"{scratch}/new"]
        done = subprocess.run([*pip, *wanted], capture_output=True, text=True)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR")]
            reason = errors[-1] if errors else done.stderr.strip()
            raise CompilerError(f"pip could not install {' '.join(wanted)}: {reason}")
        Path(scratch, "new").rename(home)
    sys.path_importer_cache.pop(str(home), None)  # which remembers that there was no folder


@cache
def without_network() -> tuple[str, ...]:
    """Words that run a command in an empty network namespace; none where that is not allowed."""
    if shutil.which("unshare"):
        for words in (("unshare", "--net"), ("unshare", "--map-root-user", "--net")):
            if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
                return words
    return ()


def compile_case(target: Target, case: str, most_host_reads: int | None) -> Counts:
    paths = [SCRIPTS.parent, SCRIPTS, os.environ.get("PYTHONPATH")]
    variables = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    variables |= {
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
    }
    command = [*without_network(), sys.executable, "-m", "compiler_check.worker", str(target), case]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        lines = done.stderr.splitlines()
        # A crash names its cause before a long stack trace.
        cause = [line for line in lines if "Check failed" in line] or lines[-10:]
        cause = [line for line in lines if "Error: " in line and line not in cause][-1:] + cause
        raise CompilerError("\n".join([f"the compiler ended with {done.returncode}", *cause]))
    counts = Counts(**json.loads(done.stdout.splitlines()[-1]))
    limited = target.platform == "gpu" and most_host_reads is not None
    if limited and counts.host_reads > most_host_reads:
        raise CompilerError(f"{case} may have {most_host_reads} host reads, and has {counts}")
    return counts
