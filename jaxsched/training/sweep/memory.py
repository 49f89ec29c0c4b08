"""How many trials of one shape a device should run at once, told without compiling."""

from math import inf

import jax

from jaxsched.problem import InputError
from jaxsched.report.text.formatting import counted
from jaxsched.training.memory import advice, device_bytes, estimate
from jaxsched.training.program import Program
from jaxsched.training.sweep.plan import Capacity
from jaxsched.training.sweep.program import GroupProgram
from jaxsched.training.sweep.spec import Sweep

# On a CPU, more at once gain little on small trials, and lose once they outgrow the cache.
CPU_MOST, CPU_BYTES = 4, 128e6
UNKNOWN_BYTES = 8e9


def capacity(sweep: Sweep, program: GroupProgram, judge: Program) -> Capacity:
    device, config = program.devices.flat[0], program.config
    update, validation = estimate(program, config).update, estimate(judge, judge.config).validation
    needed, part = max((update, "an update"), (validation, "validation"))
    whole = UNKNOWN_BYTES if (known := device_bytes(device)) == inf else known
    whole /= jax.local_device_count() if device.platform == "cpu" else 1
    room = sweep.memory_gb * 1e9 or whole / 2
    if needed > room:
        raise InputError(
            f"one trial takes about {needed / 1e9:.3g} GB, and a device has {room / 1e9:.3g} GB "
            f"for trials; {advice(config, part)}, or raise sweep.memory_gb"
        )
    most = int(room // needed)
    if sweep.per_device:
        most = min(most, sweep.per_device)
    elif device.platform == "cpu":
        most = max(1, min(most, CPU_MOST, int(CPU_BYTES // needed)))
    hardware = counted(program.devices.size, f"{device.platform.upper()} device")
    decisions = config.recipe.graphs * config.recipe.episodes * program.trainer.env.max_steps
    return Capacity(hardware, len(program.devices), most, needed, decisions)
