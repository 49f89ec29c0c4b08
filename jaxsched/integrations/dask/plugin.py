"""What runs on Dask's scheduler: it measures one computation, and holds it to a plan.

This module is sent by value, so the cluster needs no jaxsched. It must import none.
"""

import asyncio
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from math import inf
from time import monotonic
from typing import Any

import cloudpickle
from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

cloudpickle.register_pickle_by_value(sys.modules[__name__])

NOWHERE = "jaxsched-waiting-for-its-turn"  # a worker that does not exist
NOT_SENT = "waiting", "no-worker"
TICK = 0.02  # seconds between looks at what no event announces: arrived inputs, and late tasks


def survey(futures: Sequence[Key], dask_scheduler: Scheduler) -> dict[str, Any]:
    """The running workers, and the size and the holders of each future."""
    workers = sorted(dask_scheduler.running, key=lambda ws: (ws.nthreads, str(ws.name)))
    held = [dask_scheduler.tasks.get(key) for key in futures]
    return {
        "addresses": [ws.address for ws in workers],
        "threads": [ws.nthreads for ws in workers],
        "memory": [ws.memory_limit or inf for ws in workers],
        "holders": [[ws.address for ws in ts.who_has or ()] if ts else [] for ts in held],
        "nbytes": [ts.get_nbytes() if ts else 0 for ts in held],
        "longest_wait": dask_scheduler.no_workers_timeout or inf,
    }


def collect(name: str, dask_scheduler: Scheduler) -> dict[str, Any]:
    """Remove a plugin, and return what it measured."""
    plugin: Any = dask_scheduler.plugins[name]
    return plugin.end()


class Follower(SchedulerPlugin):
    """Sends each worker its tasks in the plan's order. With no `turns`, it only measures.

    Priorities alone cannot do that: a worker starts whatever is ready, while the task that should
    be next is still a message away. So a task is restricted to `NOWHERE` until its turn.

    Args:
        turns: each task's number, worker and finish, and whether it waits for its turn, by start.
        patience: how late a task may be before Dask takes over.
        room: the bytes that each worker may hold, if memory binds the plan.
        sizes: with `room`, the bytes that each task should return.
    """

    def __init__(
        self,
        name: str,
        client: str,
        keys: Sequence[Key],
        outputs: Collection[Key],
        turns: Sequence[tuple[int, str, float, bool]] = (),
        patience: float = inf,
        room: Mapping[str, float] | None = None,
        sizes: Sequence[float] = (),
    ) -> None:
        self.name, self.client, self.outputs, self.patience = name, client, set(outputs), patience
        self.number = {key: i for i, key in enumerate(keys)}
        self.turns = [(keys[i], worker, finish, waits) for i, worker, finish, waits in turns]
        self.seconds: list[float | None] = [None] * len(keys)
        self.nbytes = [0] * len(keys)
        self.ran_on, self.ended = [""] * len(keys), [0.0] * len(keys)
        # Each worker's tasks in the order of sending, and when each could start; or `inf`.
        self.could_start: defaultdict[str, OrderedDict[Key, float]] = defaultdict(OrderedDict)
        self.delays: list[float] = []
        self.began: float | None = None
        self.span, self.handed_back, self.workers_changed = 0.0, "", False
        self.worker = OrderedDict[Key, str]()  # of the tasks that are still held to the plan
        self.queues: dict[str, deque[Key]] = {}
        self.fetching: dict[str, list[Key]] = {}  # sent to a worker that lacks their inputs
        self.due: deque[tuple[float, Key]] = deque()
        self.room, self.sizes = room or {}, dict(zip(keys, sizes, strict=False))
        self.full: set[str] = set()  # the workers whose next task waits for memory
        self.reads = Counter[tuple[Key, str]]()  # how many tasks have yet to read a worker's copy

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler, self.loop = scheduler, asyncio.get_running_loop()

    def update_graph(
        self, scheduler: Scheduler, *, client: str, keys: set[Key], **_: object
    ) -> None:
        """When our graph arrives, start the clock and restrict its tasks as the plan says."""
        if self.began is not None or client != self.client or keys != self.outputs:
            return
        self.began = monotonic()
        if not {worker for _, worker, *_ in self.turns} <= scheduler.workers.keys():
            self.workers_changed, self.handed_back = True, "a worker left"
            return
        for turn, (key, worker, _finish, waits) in enumerate(self.turns):
            ts = scheduler.tasks.get(key)
            if ts and ts.state == "released" and ts.priority:
                ts.priority = (*ts.priority[:-1], turn)
                self.worker[key] = worker
                self.queues.setdefault(worker, deque()).append(key)
                scheduler.set_restrictions({key: NOWHERE if waits else worker})
        for key, worker in self.worker.items() if self.room else ():
            inputs = (parent.key for parent in scheduler.tasks[key].dependencies)
            self.reads.update((i, worker) for i in inputs if self.worker.get(i, worker) != worker)
        self.due.extend(sorted(((end, key) for key, _, end, _ in self.turns), key=lambda at: at[0]))
        self.loop.call_soon(self._tick)

    def transition(self, key: Key, start: str, finish: str, *_: object, **event: Any) -> None:
        """Measure a task that changes its state, and send its worker whatever comes next."""
        if self.began is None or key not in self.number:
            return
        if finish == "processing":
            self._note_sending(key)
        if start == "processing" and finish == "memory":
            spans = [s for s in event["startstops"] if s["action"] == "compute"]
            seconds = max(sum(s["stop"] - s["start"] for s in spans), 0.0)
            task = self.number[key]
            self.seconds[task], self.ran_on[task] = seconds, event["worker"]
            self._note_delay(key, event["worker"], seconds)
            self.nbytes[task] = max(event["nbytes"] or 0, 0)
            self.span = self.ended[task] = monotonic() - self.began
            if self.room and key in self.worker:
                inputs = [parent.key for parent in self.scheduler.tasks[key].dependencies]
                self.loop.call_soon(self._free_copies, inputs, self.worker[key])
        if key in self.worker and finish not in ("waiting", "released"):
            # Not at once: the scheduler is in the middle of a transition.
            self.loop.call_soon(self._send, self.worker[key])
            if finish in ("memory", "erred", "forgotten"):
                del self.worker[key]
                self.scheduler.set_restrictions({key: None})

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """The plan and the times are for other workers, so Dask takes over."""
        self.workers_changed = True
        self._hand_back("a worker joined")

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: object) -> None:
        """As for `add_worker`."""
        self.workers_changed = True
        self._hand_back("a worker left")

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """End, if the client that would have collected the measurements is gone."""
        if client == self.client:
            self.loop.call_soon(self.end)

    def end(self) -> dict[str, Any]:
        """Lift all restrictions, remove this plugin, and return what it measured."""
        of_tasks = "seconds", "nbytes", "ran_on", "ended"
        of_run = "delays", "span", "handed_back", "workers_changed"
        measured = {name: getattr(self, name) for name in (*of_tasks, *of_run)}
        self._hand_back("it was cancelled")
        if self.name in self.scheduler.plugins:
            self.scheduler.remove_plugin(self.name)
        return measured | {"bandwidth": self.scheduler.bandwidth}

    def _note_sending(self, key: Key) -> None:
        """For a task that finds a free thread, any further time but its own is Dask's delay."""
        ts = self.scheduler.tasks[key]
        if ws := ts.processing_on:
            tells = ts.dependencies and len(ws.processing) <= ws.nthreads
            fetch = self.scheduler.get_comm_cost(ts, ws) if tells else inf
            self.could_start[ws.address][key] = monotonic() + fetch

    def _note_delay(self, key: Key, worker: str, seconds: float) -> None:
        """A task that this one overtook may have waited for its thread, which is no delay."""
        sent = self.could_start[worker]
        while key in sent:
            task, moment = sent.popitem(last=False)
            if task == key and moment < inf:
                self.delays.append(monotonic() - moment - seconds)

    def _free_copies(self, inputs: list[Key], worker: str) -> None:
        """A task has ended. Drop the copies that its worker no longer needs, as the plan assumes.

        Dask would keep each until its last reader on any worker has finished.
        """
        ws, unused = self.scheduler.workers.get(worker), []
        for key in inputs if self.worker else ():
            self.reads[key, worker] -= 1
            holders = getattr(self.scheduler.tasks.get(key), "who_has", None) or ()
            if self.reads[key, worker] == 0 and ws in holders and len(holders) > 1:
                unused.append(key)
        if unused:
            self.scheduler.request_remove_replicas(worker, unused, stimulus_id=self.name)
        for full in list(self.full):
            self._send(full)

    def _has_room(self, key: Key, ws: Any) -> bool:
        """A worker that is ahead of the others holds results that the plan has freed by then.

        The plan's first unfinished task always goes, so that wrong sizes cannot stop the job.
        """
        if not self.room or key == next(iter(self.worker)):
            return True
        tasks = self.scheduler.tasks[key], *ws.processing
        inputs = {i for ts in tasks for i in ts.dependencies if ws not in (i.who_has or ())}
        coming = sum(i.get_nbytes() for i in inputs) + sum(self.sizes.get(t.key, 0) for t in tasks)
        return bool(ws.nbytes + coming <= self.room[ws.address])

    def _state(self, key: Key) -> str:
        return self.scheduler.tasks[key].state if key in self.worker else "forgotten"

    def _send(self, worker: str) -> None:
        """Send the worker its next tasks, as long as none of them could overtake another."""
        queue, tasks = self.queues.get(worker), self.scheduler.tasks
        self.full.discard(worker)
        if not queue or not (ws := self.scheduler.workers.get(worker)):
            self.fetching.pop(worker, None)
            return

        def lacks_inputs(key: Key) -> bool:
            inputs = tasks[key].dependencies if self._state(key) == "processing" else ()
            return any(ws not in (parent.who_has or ()) for parent in inputs)

        fetching = list(filter(lacks_inputs, self.fetching.pop(worker, [])))
        while queue and (state := self._state(queue[0])) != "waiting":
            if state == "no-worker" and fetching and len(ws.processing) >= ws.nthreads:
                break
            if state == "no-worker" and not self._has_room(queue[0], ws):
                self.full.add(worker)
                break
            key = queue.popleft()
            if key in self.worker:
                self.scheduler.set_restrictions({key: worker})
            if state == "no-worker":
                self.scheduler.transitions({key: "processing"}, self.name)
            fetching += [key] * lacks_inputs(key)
        if fetching:
            self.fetching[worker] = fetching

    def _tick(self) -> None:
        for worker in {*self.fetching, *self.full}:
            self._send(worker)
        while self.due and self._state(self.due[0][1]) not in (*NOT_SENT, "processing"):
            self.due.popleft()
        if not self.due or self.began is None:
            self._hand_back("")
        elif monotonic() - self.began > self.due[0][0] + self.patience:
            self._hand_back("a task was late")
        else:
            self.loop.call_later(TICK, self._tick)

    def _hand_back(self, reason: str) -> None:
        """Let Dask decide about all that is left."""
        left, self.worker = self.worker, OrderedDict()
        self.queues.clear()
        self.due.clear()
        if left:
            self.handed_back = reason
            self.scheduler.set_restrictions(dict.fromkeys(left))
            ready = [key for key in left if self.scheduler.tasks[key].state == "no-worker"]
            # Through `released`, so that Dask queues them as it would have. The last goes first.
            self.scheduler.transitions(dict.fromkeys(reversed(ready), "released"), self.name)
