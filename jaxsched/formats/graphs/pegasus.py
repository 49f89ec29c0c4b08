"""What Pegasus's XML and YAML share: jobs that inherit the profiles of their transformations."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from jaxsched.formats.graphs.workflow import Workflow
from jaxsched.formats.syntax.values import listing, number
from jaxsched.problem import InputError

Profiles = dict[str, Any]  # by key in lower case, from every namespace but `env`

_UNMODELLED = re.compile(
    r"(request_)?(cores|cpus|gpus|memory|disk)|diskspace|nodes|ppn|count|hostcount|m..memory"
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
    tasks, keys = [], set(defaults)
    for job in jobs:
        entries = [entry for entry in by_name[job.runs.name] if entry.matches(job.runs)]
        wanted = job.runs.namespace, job.runs.version
        entries = [e for e in entries if (e.namespace, e.version) == wanted] or entries
        keys.update(job.runs.profiles, *(entry.profiles for entry in entries))
        times = job.runs.profiles.get("runtime")
        if times is None:
            times = _inherited_runtime(job, entries)
        tasks.append((job.id, defaults.get("runtime") if times is None else times, job.place))
    workflow.add_tasks(tasks, "a profile named runtime")
    workflow.parsed.ignore("the profiles", sorted(filter(_UNMODELLED.fullmatch, keys)))
    if nested := [job.id for job in jobs if job.is_workflow]:
        workflow.parsed.notes.append(f"took each sub-workflow as one task: {listing(nested, 3)}")


def _inherited_runtime(job: Job, entries: list[Transformation]) -> float | None:
    what = f"{job.place}: the run time of transformation {job.runs.name!r}"
    times = {number(e.profiles["runtime"], what) for e in entries if "runtime" in e.profiles}
    if len(times) > 1:
        raise InputError(
            f"{what} is {min(times):g} on one site or in one version and {max(times):g} in "
            f"another; give job {job.id!r} a run time of its own"
        )
    return next(iter(times), None)
