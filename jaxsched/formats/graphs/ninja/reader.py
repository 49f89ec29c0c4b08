"""The commands of a full build become tasks, with the times that Ninja logged."""

import os
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from statistics import fmean

from jaxsched.formats.files import located
from jaxsched.formats.graphs.ninja.manifest import Build, Manifest, canonical, text_of
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.syntax.values import shown
from jaxsched.problem.errors import InputError

# Narrow, because a row of a table may begin with "build" too.
_STATEMENT = re.compile(
    r"^(?:rule ++[\w.-]++ *+\n(?: *+#.*+\n)*+ ++[\w.-]++ *+=|ninja_required_version *+="
    r"|(?:include|subninja) ++\S++(?<=\.ninja)$)",
    re.MULTILINE,
)
_LOG_HEADER = re.compile(r"# ninja log v\d+")
_LOG_ENTRY = re.compile(r"([0-9]{1,12})\t([0-9]{1,12})\t[^\t]*+\t([^\t]++)\t.")


def matches(text: str) -> bool:
    return bool(_LOG_HEADER.match(text) or _STATEMENT.search(text, 0, 1_000_000))


def read(text: str, folder: Path) -> ParsedGraph:
    """`folder` is where Ninja runs."""
    if _LOG_HEADER.match(text):
        raise InputError("this is Ninja's log: give the build.ninja that it belongs to")
    manifest, parsed = Manifest(text, folder), ParsedGraph()
    builds = manifest.builds
    _add_dynamic_dependencies(builds, folder, parsed)
    maker = _makers(builds)
    wanted = _wanted(manifest, maker)
    commands = {i: build for i, build in enumerate(builds) if build.rule != "phony"}
    unwanted = [commands.pop(i).outputs[0] for i in list(commands) if i not in wanted]
    log = folder / manifest.variables.get("builddir", "") / ".ninja_log"
    times = _times(list(commands.values()), log, parsed)
    behind = _behind_phonies(builds, maker, wanted)
    for build, time in zip(commands.values(), times, strict=True):
        parsed.add_task(build.outputs[0], time, build.place)
        for parent in sorted(_commands(build, maker, behind)):
            parsed.add_edge(builds[parent].outputs[0], build.outputs[0], 0, build.place)
    parsed.ignore("the commands that no default target needs", unwanted)
    parsed.ignore("the limits of the pools", (b.pool for b in commands.values() if b.pool))
    return parsed


def _makers(builds: list[Build]) -> dict[str, int]:
    maker: dict[str, int] = {}
    for i, build in enumerate(builds):
        for output in build.outputs:
            if maker.setdefault(output, i) != i:
                first = builds[maker[output]].place
                raise InputError(f"{build.place}: {shown(output)} is already built at {first}")
    return maker


def _add_dynamic_dependencies(builds: list[Build], folder: Path, parsed: ParsedGraph) -> None:
    """A build finds these as it runs, such as the order of Fortran's and C++'s modules."""
    users = {output: build for build in builds if build.dyndep for output in build.outputs}
    for name in dict.fromkeys(build.dyndep for build in users.values()):
        if not os.path.isfile(folder / name):
            remedy = "left out the dependencies in it: run the build first"
            parsed.odd(remedy, f"the dyndep file {shown(name)} does not exist")
            continue
        with located(folder / name):
            for found in Manifest(text_of(folder / name), folder).builds:
                if build := users.get(found.outputs[0]):
                    build.outputs += found.outputs[1:]
                    build.inputs += found.inputs


def _wanted(manifest: Manifest, maker: dict[str, int]) -> set[int]:
    """The statements that a bare `ninja` would run in a clean folder."""
    if not manifest.defaults:
        return set(range(len(manifest.builds)))
    known = {*maker, *(path for build in manifest.builds for path in build.inputs)}
    for target, place in manifest.defaults.items():
        if target not in known:
            raise InputError(f"{place}: nothing builds the default target {shown(target)}")
    wanted, paths = set(), list(manifest.defaults)
    while paths:
        if (i := maker.get(paths.pop())) is not None and i not in wanted:
            wanted.add(i)
            paths += manifest.builds[i].inputs + manifest.builds[i].validations
    return wanted


def _behind_phonies(
    builds: list[Build], maker: dict[str, int], wanted: set[int]
) -> dict[int, set[int]]:
    """The commands that each phony statement stands for. One may name itself, as Ninja allows."""
    phonies = {i for i in wanted if builds[i].rule == "phony"}
    needs = {i: {maker.get(path, i) for path in builds[i].inputs} & phonies - {i} for i in phonies}
    behind: dict[int, set[int]] = {}
    try:
        for i in TopologicalSorter(needs).static_order():
            behind[i] = set()
            behind[i] = _commands(builds[i], maker, behind)
    except CycleError as cycle:
        names = " -> ".join(shown(builds[i].outputs[0]) for i in cycle.args[1][:50])
        raise InputError(f"the phony targets have a cycle: {names}") from None
    return behind


def _commands(build: Build, maker: dict[str, int], behind: dict[int, set[int]]) -> set[int]:
    makers = {maker[path] for path in build.inputs if path in maker}
    return set().union(*(behind.get(i, {i}) for i in makers))


def _times(commands: list[Build], log: Path, parsed: ParsedGraph) -> list[float]:
    logged = _read_log(log, parsed) if os.path.isfile(log) else {}
    times = [next((logged[p] for p in build.outputs if p in logged), None) for build in commands]
    by_rule = defaultdict(list)
    for build, time in zip(commands, times, strict=True):
        if time is not None:
            by_rule[build.rule].append(time)
    if not by_rule:
        return parsed.with_unit_times(times, f"in {log}, which a build writes")
    means = {rule: fmean(seconds) for rule, seconds in by_rule.items()}
    overall, filled = fmean(time for time in times if time is not None), []
    for build, time in zip(commands, times, strict=True):
        if time is None:
            case = f"{shown(build.outputs[0])} is not in {log}"
            parsed.odd("gave such commands the mean time of their rule, or else of all", case)
        filled.append(means.get(build.rule, overall) if time is None else time)
    parsed.notes.append(f"times are in seconds, from {log}")
    return filled


def _read_log(log: Path, parsed: ParsedGraph) -> dict[str, float]:
    """The seconds that each output took when it was last built."""
    header, *lines = text_of(log).split("\n")
    if (header or lines) and not _LOG_HEADER.match(header):
        raise InputError(f"{log}: this is no log of Ninja's: it begins with {shown(header)}")
    seconds = {}
    for number, line in enumerate(lines, start=2):
        if (entry := _LOG_ENTRY.match(line)) and int(entry[2]) >= int(entry[1]):
            seconds[canonical(entry[3])] = (int(entry[2]) - int(entry[1])) / 1000
        elif line.strip():
            parsed.odd("skipped it", f"{log}: line {number} is cut off or damaged")
    return seconds
