"""Run the parts in turn within the time limit, and print their rows as a Markdown table."""

import json
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile

SECONDS = 560
WHILE_FLAG = "--xla_gpu_enable_command_buffer=+WHILE"
# Both put loops into CUDA graphs. The second writes out those of a known length.
FLAGS = {
    "+WHILE": WHILE_FLAG,
    "unroll_loops": f"{WHILE_FLAG} --xla_gpu_command_buffer_unroll_loops=true",
}
PARTS = "agreement", "episodes", "training", "sweep", "search"
# A CPU ignores the flags, and only shows that XLA knows them.
FLAGGED_PARTS = {"gpu": ("episodes", "training"), "cpu": ("episodes",)}
FIND_DEVICE = "import jax; d = jax.local_devices(); print(d[0].platform, len(d), d[0].device_kind)"


def report(small: bool, repeats: int) -> int:
    """The exit status. This process starts no backend, as only one at a time may hold a TPU."""
    deadline = time.monotonic() + SECONDS
    found = subprocess.check_output([sys.executable, "-c", FIND_DEVICE], text=True)
    platform, count, kind = found.strip().split(maxsplit=2)
    if platform == "cpu" and not small:
        advice = "install '.[cuda]' or '.[tpu]', or try the benchmark itself with --small"
        print(f"JAX finds no accelerator here: {advice}", file=sys.stderr)
        return 2
    runs = [(part, "") for part in PARTS]
    runs += [(part, flag) for part in FLAGGED_PARTS.get(platform, ()) for flag in FLAGS]
    note = ", small sizes in the dense form" if small else ""
    print(f"| {count} x {kind}, JAX {version('jax')}{note} | |\n|---|--:|", flush=True)
    status = 0
    for part, flag in runs:
        rows, problem = run_part(
            part, FLAGS.get(flag, ""), small, repeats, deadline - time.monotonic()
        )
        for name, value in [*rows, *[(part, problem)] * bool(problem)]:
            print(f"| {name}{flag and f', with `{flag}`'} | {value} |", flush=True)
        status |= bool(problem)
        if problem and part == "agreement":  # the speed of wrong answers is of no use
            break
    return status


def run_part(
    part: str, flag: str, small: bool, repeats: int, seconds: float
) -> tuple[list[list[str]], str]:
    """Its rows, and why there are no more, if it did not end well."""
    paths = str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip(),
        "JAXSCHED_OPS": "dense" if small else os.environ.get("JAXSCHED_OPS", "auto"),
    }
    if platforms := variables.get("JAX_PLATFORMS"):  # the check needs the CPU too
        variables["JAX_PLATFORMS"] = ",".join(dict.fromkeys([*platforms.split(","), "cpu"]))
    words = "benchmarks.accelerator.parts", part, "small" if small else "full", str(repeats)
    with TemporaryFile("w+") as output:
        try:
            done = subprocess.run(
                [sys.executable, "-m", *words],
                env=variables,
                stdout=output,
                timeout=max(seconds, 0),
            )
            problem = "failed" if done.returncode else ""
        except subprocess.TimeoutExpired:
            problem = "out of time"
        output.seek(0)
        return [json.loads(line) for line in output if line.startswith('["')], problem
