"""What Pegasus's XML and YAML share: jobs that inherit the profiles of their transformations."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from jaxsched.formats.graphs.workflow import Workflow
from jaxsched.formats.syntax.quantities import seconds
from jaxsched.formats.syntax.values import listing, number
from jaxsched.problem import InputError
from jaxsched.problem.resources import CORES, MEMORY

Profiles = dict[str, Any]  # by key in lower case, from every namespace but `env`

# Pegasus's own key, and then HTCondor's.
_NEEDS = {
    CORES: ("cores", "request_cpus", "request_cores", "cpus"),
    MEMORY: ("memory", "request_memory"),
    "gpus": ("gpus", "request_gpus"),
}
_SHORT_UNIT = re.compile(r"([\d.]++) ?([KMGT])", re.IGNORECASE)
_UNMODELLED = re.compile(
    r"(request_)?disk|diskspace|nodes|ppn|count|hostcount|m..memory"
    r"|maxwalltime|priority|maxjobs|category|requirements|execution\.site|clusters\..*"
)


@dataclass(frozen=True)
class Transformation:
    """A program, on one site or on all. An empty namespace or version stands for any."""

    name: str
    namespace: str
    version: str
    profiles: Profiles

    def matches(self, other: "Transformation") -> bool:
        pairs = (self.namespace, other.namespace), (self.version, other.version)
        return all(a == b or not a or not b for a, b in pairs)


@dataclass(frozen=True)
class Job:
    """`runs` names its transformation, and holds the job's own profiles."""

    id: str
    runs: Transformation
    is_workflow: bool
    place: str


def add_jobs(
    workflow: Workflow, jobs: list[Job], catalog: list[Transformation], defaults: Profiles
) -> None:
    """A job's own profile comes first, then its transformation's, then the whole workflow's."""
    by_name = defaultdict(list)
    for entry in catalog:
        by_name[entry.name].append(entry)
    tasks, keys, inherited = [], set(defaults), []
    for job in jobs:
        entries = [entry for entry in by_name[job.runs.name] if entry.matches(job.runs)]
        wanted = job.runs.namespace, job.runs.version
        entries = [e for e in entries if (e.namespace, e.version) == wanted] or entries
        keys.update(job.runs.profiles, *(entry.profiles for entry in entries))
        inherited.append([entry.profiles for entry in entries])
        times = job.runs.profiles.get("runtime")
        if times is None:
            times = _inherited_runtime(job, entries)
        tasks.append((job.id, defaults.get("runtime") if times is None else times, job.place))
    workflow.add_tasks(tasks, "a profile named runtime")
    for job, profiles in zip(jobs, inherited, strict=True):
        _add_demands(workflow, job, [[job.runs.profiles], profiles, [defaults]])
    workflow.parsed.ignore("the profiles", sorted(filter(_UNMODELLED.fullmatch, keys)))
    if nested := [job.id for job in jobs if job.is_workflow]:
        workflow.parsed.notes.append(f"took each sub-workflow as one task: {listing(nested, 3)}")


def _add_demands(workflow: Workflow, job: Job, levels: list[list[Profiles]]) -> None:
    """From the first level that states each. Memory is in MiB, and `4G` is 4 GiB."""
    demands = workflow.parsed.demands
    for resource, keys in _NEEDS.items():
        found = ([each[key] for each in level if key in each] for level in levels for key in keys)
        values = list(dict.fromkeys(map(str, next(filter(None, found), []))))
        if len(values) > 1:
            cause = f"its {resource} is {listing(values)} on different sites; give it its own"
            demands.unreadable.setdefault(resource, f"{job.place}: job {job.id!r}: {cause}")
        elif values:
            short = _SHORT_UNIT.fullmatch(values[0].strip())
            value = f"{short[1]} {short[2].upper()}iB" if short else values[0]
            workflow.add_need(
                job.id, resource, value, job.place, 2**20 if resource == MEMORY else 1
            )
    for field in ("release", "job"):
        demands.add(job.id, field, job.runs.profiles.get(field), f"{job.place}: task {job.id!r}")


def _inherited_runtime(job: Job, entries: list[Transformation]) -> float | None:
    what = f"{job.place}: the run time of transformation {job.runs.name!r}"
    stated = (entry.profiles["runtime"] for entry in entries if "runtime" in entry.profiles)
    times = {number(seconds(runtime, what), what) for runtime in stated}
    if len(times) > 1:
        raise InputError(
            f"{what} is {min(times):g} on one site or in one version and {max(times):g} in "
            f"another; give job {job.id!r} a run time of its own"
        )
    return next(iter(times), None)
