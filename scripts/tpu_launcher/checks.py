"""What can be found out before anything is billed."""

import os
import re
import shutil
import subprocess
import sys
from math import prod
from pathlib import Path

from tpu_launcher.cloud import ADD_KEY, SSH_KEY, Failure, say
from tpu_launcher.job import CHECKOUT, ROOT, WORK, Job

_FLAT = "1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"
_CUBES = "2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8"
# An accelerator's name counts cores: the compiler's name of the chip, its cores, and its layouts.
CHIPS = {
    "v4": ("v4", 2, _CUBES),
    "v5litepod": ("v5e", 1, _FLAT),
    "v5p": ("v5p", 2, _CUBES),
    "v6e": ("v6e", 1, _FLAT),
}


def target_of(accelerator: str) -> str | None:
    """`v5litepod-16` is `v5e:4x4`."""
    family, _, cores = accelerator.lower().rpartition("-")
    chip, each, layouts = CHIPS.get(family, ("", 1, ()))
    fitting = (one for one in layouts if str(each * prod(map(int, one.split("x")))) == cores)
    return next((f"{chip}:{layout}" for layout in fitting), None)


def has_several_hosts(accelerator: str) -> bool:
    cores = re.search(r"-(\d+)$", accelerator)
    return bool(cores) and int(cores[1]) > 8


def require_key_in_agent() -> None:
    """gcloud copies to several workers only if a running agent with any keys has its own."""
    if not (shutil.which("ssh-add") and shutil.which("ssh-keygen")):
        return
    held = subprocess.run(["ssh-add", "-l"], capture_output=True, text=True)
    if held.returncode:
        return
    if not (key := Path(SSH_KEY).expanduser()).exists():
        raise Failure(
            f"gcloud has no SSH key yet; run `ssh-keygen -t rsa -f {SSH_KEY} && ssh-add {SSH_KEY}`"
        )
    own = subprocess.run(["ssh-keygen", "-lf", key], capture_output=True, text=True).stdout.split()
    if own[1:] and own[1] not in held.stdout:
        raise Failure(ADD_KEY)


def rehearse(job: Job, accelerator: str) -> None:
    """On the files as they are sent, so that one that is left behind is missed now."""
    if job.kind == "script":
        try:
            compile((job.stage / WORK / job.words[0]).read_bytes(), job.words[0], "exec")
        except (SyntaxError, ValueError) as error:
            raise Failure(f"{job.words[0]}: {error}") from None
    if job.kind not in ("train", "sweep"):
        return
    sys.path.insert(0, str(ROOT))
    try:
        from jaxsched.training.run.targets import has_compiler

        can_compile = has_compiler("tpu")
    except ImportError as error:
        raise Failure(f"run this with a Python that has jaxsched's packages: {error}") from None
    if not (target := can_compile and target_of(accelerator)):
        lacking = f"a known layout of {accelerator}" if can_compile else "the TPU compiler, libtpu"
        say(f"note: without {lacking}, the dry run cannot check a chip's memory")
    words = [*job.words, "--dry-run", *(["--target", target] if target else ["--no-compile"])]
    variables = os.environ | job.variables | {"PYTHONPATH": str(job.stage / CHECKOUT)}
    say("the dry run, on this machine:")
    done = subprocess.run(
        [sys.executable, *words], cwd=job.stage / WORK, env=variables, stdout=sys.stderr
    )
    if done.returncode:
        raise Failure("the dry run failed; --send adds a file, and --skip-check leaves it out")
