"""`jaxsched pipeline`: a model's layers in, stages and an order of their steps out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched.cli import INTERRUPTED
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.destinations import plan_outputs
from jaxsched.cli.output.messages import say
from jaxsched.formats.pipeline import plan_to_json
from jaxsched.report.outputs import save_pipeline_plan
from jaxsched.report.text.pipeline_text import pipeline_summary
from jaxsched.solvers.pipeline import plan_pipeline


@dataclass(frozen=True)
class Options:
    """Cut a model into stages for pipeline-parallel training, place them, and order their steps."""

    spec: Annotated[Positional[Path], arg(metavar="SPEC")]
    """The layers, the devices and the number of microbatches, as JSON or YAML."""
    seconds: Unset[float | None] = None
    """The time for the search. By default 2. Ctrl-C prints the best so far."""
    iterations: Unset[int | None] = None
    """A number of orders to try. With this and no --seconds, a seed's result repeats."""
    seed: int = 0
    """For the search."""
    loop: bool = False
    """Put the stages on the devices in turn, equally many on each, as torchtitan does."""
    stages_per_device: Unset[int | None] = None
    """The most stages that a device may hold."""
    json: bool = False
    """Print one line of JSON, in place of the summary."""
    out: UseAppendAction[tuple[Path, ...]] = ()
    """Also write PyTorch's table (.csv), the JSON (.json), a Gantt chart (.svg, .png) or a
    Perfetto trace (.trace.json)."""


def run(options: Options) -> int:
    """Plan the pipeline, and return the exit status."""
    [paths] = plan_outputs([options.spec], options.out, ())
    plan = plan_pipeline(
        options.spec,
        seconds=options.seconds,
        iterations=options.iterations,
        seed=options.seed,
        loop=options.loop,
        stages_per_device=options.stages_per_device,
    )
    for path in paths:
        save_pipeline_plan(plan, path)
        say(f"wrote {path}")
    print(plan_to_json(plan) if options.json else pipeline_summary(str(options.spec), plan))
    if plan.schedule.interrupted:
        say("interrupted: that is the best plan so far")
        return INTERRUPTED
    return 0
