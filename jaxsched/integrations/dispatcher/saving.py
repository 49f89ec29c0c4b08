"""A run as JSON: each problem with its attempts, which loading goes through again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, get_args

import numpy as np

from jaxsched.formats.files import FilePath, located, read_bytes, write_atomically
from jaxsched.host.packing import SafeOrder
from jaxsched.integrations.dispatcher.run import Run
from jaxsched.integrations.dispatcher.submission import WAITING, Outcome, PlannedOrder, Submission
from jaxsched.problem import InputError, Outage, Platform, Problem, Shared
from jaxsched.problem.noise import checked_queue

# The second is written only with results, which a reader of the first would not count, and the
# third only with queues.
FORMATS = "jaxsched-dispatcher/1", "jaxsched-dispatcher/2", "jaxsched-dispatcher/3"
_PLATFORM = "names", "classes", "bandwidth", "latency", "capacity"
_PROBLEM = "ids", "class_times", "source", "target", "data", "name", "needs", "keeps", "shared"
_encode = json.JSONEncoder(default=lambda array: array.tolist(), separators=(",", ":")).encode


def write(path: FilePath, run: Run, settings: dict[str, Any]) -> None:
    """Write the run and the JSON-ready `settings` to a file, whole or not at all."""
    known = *run.past, *run.live.values()
    head = {
        "format": FORMATS[2 if run.room.places else any(work.problem.results for work in known)],
        "settings": settings,
        "platform": {name: getattr(run.platform, name) for name in _PLATFORM},
        "history": run.history,
        "now": run.now,
        "added": run.added,
        "outages": run.outages,
        "ratios": run.ratios,
        "peak": run.room.peak,
        "admitted": [work.number for work in run.room.holders.admitted],
    }
    if run.room.places:
        queued = [(w.number, task, at, w.queued[task]) for (w, task), at in run.queued.items()]
        head |= {"queue": run.room.places, "queued": queued}
    problems = ",\n".join(_text(run, work) for work in known)
    write_atomically(path, f'{_encode(head)[:-1]},"problems":[\n{problems}\n]}}\n')


def _text(run: Run, work: Submission) -> str:
    given, progress = work.text
    if not given:
        problem = {name: getattr(work.problem, name) for name in (*_PROBLEM, "release", "job")}
        if work.problem.results:
            problem["results"] = work.problem.results
        fields = {name: getattr(work, name) for name in ("number", "prefix", "added", "plan")}
        given = _encode(fields | {"problem": problem})
    if not progress:
        running = [task for (owner, task) in run.running if owner is work] if work.open else []
        attempts = [(i, work.device[i], work.assigned[i], work.queued[i]) for i in running]
        columns = slice(None if run.room.places else -1)  # the last is when a task was queued
        state = {
            "endings": [each[columns] for each in work.endings],
            "running": [each[columns] for each in attempts],
            "unwanted": sorted(work.unwanted),
            "avoided": list(work.avoided.items()),
            "home": work.claim.reserved if work in run.room.keepers else None,
        }
        if results := run.room.holders.results.get(work):
            places = np.flatnonzero(results.since)
            state["results"] = {
                "order": results.safe.order,
                "device": results.lookahead.device,
                "started": results.lookahead.started,
                "since": (places, results.since.flat[places]),
            }
        progress = _encode(state)
    work.text = [given, "" if work.open else progress]
    return f"{given[:-1]},{progress[1:]}"


@contextmanager
def reading(path: FilePath) -> Iterator[tuple[Run, dict[str, Any]]]:
    """The run and the settings. What goes wrong with either is blamed on the file."""
    content = read_bytes(path)
    with located(path):
        try:
            top = json.loads(content)
            if top["format"] not in FORMATS:
                known = ", ".join(map(repr, FORMATS))
                raise InputError(f"its format is {top['format']!r}; this release reads {known}")
            yield _run(top), top["settings"]
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"this is no saved Dispatcher, or it is damaged ({cause})") from None


def _run(top: dict[str, Any]) -> Run:
    run = Run(Platform(**top["platform"]), int(top["history"]), checked_queue(top.get("queue", 0)))
    run.now, run.added = float(top["now"]), int(top["added"])
    for entry in top["problems"]:
        _restore(run, entry)
    admitted = [number for number, work in run.live.items() if work not in run.waiting_for_room]
    for number in sorted(admitted, key=top.get("admitted", admitted).index):
        run.room.holders.admitted[run.live[number]] = None
    for number, task, device, moment in top.get("queued", ()):
        _assign(run.live[number], task, device, moment, moment)
    for entry in top["problems"]:
        if "results" in entry:
            _restore_results(run, run.live[entry["number"]], entry["results"])
    run.room.stores = run.room.find_stores()
    for number, task, device, _ in top.get("queued", ()):
        run.room.enqueue(run.live[number], task, device)
    run.outages = [Outage(*outage) for outage in top["outages"]]
    run.room.up[[outage.device for outage in run.outages if outage.end == inf]] = False
    run.ratios[:], run.room.peak[:] = top["ratios"], top["peak"]
    return run


def _restore(run: Run, entry: dict[str, Any]) -> None:
    shared = [Shared(*each) for each in entry["problem"]["shared"]]
    problem = Problem(**entry["problem"] | {"platform": run.platform, "shared": shared})
    plan = entry["plan"] and PlannedOrder(
        *np.array(entry["plan"], int).reshape(2, problem.num_tasks)
    )
    work = Submission(problem, entry["number"], entry["prefix"], entry["added"], plan)
    run.enter(work)
    lacks_room = entry["home"] is None and "results" not in entry and work.needs_reserving
    if not lacks_room or any(ending[1] >= 0 for ending in entry["endings"]):
        work.release_up_to(run.now)

    for task, device, assigned, _, end, outcome, *queued in entry["endings"]:
        if outcome not in get_args(Outcome):
            raise ValueError(f"an attempt has the outcome {outcome!r}")
        if outcome == "cancelled" and work.status[task] == WAITING:
            work.drop(task, end)
        else:
            _assign(work, task, device, assigned, *queued)
            work.conclude(task, end, outcome)
    if not work.open:
        run.retire(work)
        return
    if lacks_room:
        run.waiting_for_room.append(work)
        return
    if entry["home"] is not None:
        run.room.keep(work, np.array(entry["home"], int).reshape(problem.num_tasks))
    for task, device, *moments in entry["running"]:
        _assign(work, task, device, *moments)
        run.occupy(work, task, device)
    work.unwanted.update(entry["unwanted"])
    for task, devices in entry["avoided"]:
        for device in devices:
            run.avoid(work, task, device)
    run.release(work)


def _assign(work: Submission, task: int, device: int, turn: float, queued: float = inf) -> None:
    if task not in work.ready or device < 0 or work.problem.times[task, device] == inf:
        raise ValueError(f"task {work.ids[task]!r} cannot have started on device {device}")
    work.assign(task, device, min(turn, queued), queued < inf)
    work.take_turn(task, turn)


def _restore_results(run: Run, work: Submission, entry: dict[str, Any]) -> None:
    safe, n = SafeOrder(*np.array([entry["order"], entry["device"]], int)), len(work.ids)
    is_placed = work.device >= 0
    if (
        sorted(safe.order) != list(range(n))
        or (safe.device != work.device)[is_placed].any()
        or not np.isin(np.flatnonzero(is_placed), entry["started"]).all()
    ):
        raise ValueError("a safe order does not match its problem's attempts")
    places, amounts = entry["since"]
    run.room.holders.hold(work, safe, entry["started"]).since.flat[places] = amounts
