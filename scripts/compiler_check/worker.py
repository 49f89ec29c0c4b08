"""Compile one case for one target, and print its counts. `compilers.py` prepares the process."""

import json
import sys

import jax

from compiler_check.cases import CASES
from compiler_check.counts import count
from jaxsched.env.ops import on_platform
from jaxsched.training.run.targets import Target


def main(target_name: str, case: str) -> None:
    target = Target.named(target_name)
    there = jax.sharding.SingleDeviceSharding(target.devices()[0])
    with on_platform(target.platform):
        function, arguments = CASES[case].build()
        compiled = jax.jit(function, in_shardings=there).lower(*arguments).compile()
    print(json.dumps(count(compiled.as_text())._asdict()))


if __name__ == "__main__":
    main(*sys.argv[1:])
