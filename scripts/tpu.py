#!/usr/bin/env python3
"""Run a job on all workers of a Cloud TPU VM. After a preemption, create it again and resume.

    scripts/tpu.py NAME --zone Z --accelerator A --version V --max-hours H [--out gs://...] -- JOB

JOB is `train ...`, `sweep ...`, `bench`, or `FILE.py ...`. Run this with the Python that has
jaxsched: it does a dry run first, and the VM gets the same versions. It needs gcloud.
"""

import argparse
import os
import re
import shutil
import sys
import time
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from tempfile import TemporaryDirectory

from tpu_launcher import checks
from tpu_launcher.cloud import Failure, Tpu, say
from tpu_launcher.job import Job, kind_of
from tpu_launcher.supervisor import InUse, Supervisor


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    many = {"action": "append", "default": []}
    add("name", help="the TPU VM; one that is ready is used as it is")
    add("--zone", required=True)
    add("--accelerator", required=True, help="such as v5litepod-16")
    add("--version", required=True, help="its TPU software, such as v2-alpha-tpuv5-lite")
    add("--out", help="the folder at gs://; your own script finds it in $JAXSCHED_OUT")
    add("--max-hours", type=float, help="from now; the VM then deletes itself, unattended")
    add("--project")
    add("--queued", action="store_true", help="wait for capacity, as a queued resource")
    add("--on-demand", action="store_true", help="not a Spot VM")
    add("--keep", action="store_true", help="do not delete the VM at the end")
    add("--send", **many, metavar="PATH", help="a file or folder to send, besides those in JOB")
    add("--install", **many, metavar="PACKAGE", help="one more to install on the VM")
    add("--env", **many, metavar="NAME[=VALUE]", help="a variable for the job")
    add("--create-flag", **many, help="as in --create-flag=--network=mine")
    add("--skip-check", action="store_true", help="leave out the dry run on this machine")
    add("--poll", type=float, default=30, help="seconds between two looks (30)")
    add("--attempts", type=int, default=20, help="give up after so many gcloud failures (20)")
    add("--gcloud", default="gcloud", help="the gcloud program")
    add("--dry-run", action="store_true", help="check, print gcloud's commands, and run none")
    cut = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:cut], argparse.Namespace(job=words[cut + 1 :]))
    if mistake := _mistake(options):
        parser.error(mistake)
    pairs = (entry.partition("=") for entry in options.env)
    options.env = {name: value if equals else os.environ[name] for name, equals, value in pairs}
    return options


def _mistake(options: argparse.Namespace) -> str | None:
    kind = kind_of(options.job)
    if (options.out or kind in ("train", "sweep")) and not str(options.out).startswith("gs://"):
        return "--out must begin with gs://, because a preempted VM loses its disk"
    if not 0 <= options.poll < inf or options.attempts < 1:
        return "--poll must be 0 or more, and --attempts 1 or more"
    if options.max_hours is not None and not 0 < options.max_hours < 1e5:
        return "--max-hours must be above 0, and under 100,000"
    if kind == "bench" and checks.has_several_hosts(options.accelerator):
        return "the benchmark runs on one host; give an --accelerator such as v5litepod-4"
    for path in options.send + options.job[:1] * (kind == "script"):
        if not os.path.exists(path):
            return f"{path}: there is no such file"
    for entry in options.env:
        if not re.match(r"[A-Za-z_]\w*(=|$)", entry) or not ("=" in entry or entry in os.environ):
            return f"--env {entry}: write NAME=VALUE, or the name of a variable that is set"
    own = "--labels" + "|--metadata-from-file|.*startup-script" * bool(options.max_hours)
    for flag in options.create_flag:
        if re.match(own, flag):
            return f"--create-flag={flag} would replace one that this script needs"
    return None


def print_commands(tpu: Tpu, job: Job, deadline: int | None) -> None:
    print("# create the VM, unless it is listed")
    tpu.find()
    tpu.create(deadline)
    print("# set up and start")
    job.start(bool(deadline))
    print("# watch")
    job.statuses()
    print("# after a preemption, delete it and begin again; at the end, delete it unless --keep")
    tpu.delete()


def launch(tpu: Tpu, job: Job, supervisor: Supervisor) -> int:
    status = 0
    try:
        output = supervisor.run()
        print(output, end="", file=sys.stderr if job.kind == "train" else sys.stdout)
        if job.kind in ("train", "sweep"):
            print(f"{tpu.options.out.rstrip('/')}/policy.safetensors")
    except InUse as failure:
        say(f"error: {failure}; it is left as it is")
        return 1
    except KeyboardInterrupt:
        say(f"{tpu.name} is billed until {supervisor.ending}; the same command watches it again")
        return 130
    except Exception as failure:  # whatever it is, the VM must not stay
        say(f"error: {failure}" if isinstance(failure, Failure) else f"error: {failure!r}")
        status = 1
    return status if supervisor.clean_up() else 1


def main() -> int:
    options = parse(sys.argv[1:])
    with TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        try:
            tpu = Tpu(options, Path(folder))
            job = Job(tpu, Path(folder))
            if not options.dry_run and not shutil.which(options.gcloud):
                raise Failure(f"{options.gcloud} is not installed")
            if checks.has_several_hosts(options.accelerator):
                checks.require_key_in_agent()
            if not options.skip_check:
                checks.rehearse(job, options.accelerator)
        except (Failure, OSError) as error:
            say(f"error: {error}. Nothing was created")
            return 2
        deadline = options.max_hours and ceil(time.time() + 3600 * options.max_hours)
        if not options.dry_run:
            return launch(tpu, job, Supervisor(tpu, job, deadline))
        print_commands(tpu, job, deadline)
        return 0
    return 130


if __name__ == "__main__":
    sys.exit(main())
