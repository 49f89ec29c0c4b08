"""Plan and Dispatch with resources and releases, in plain Python and exact fractions."""

import math
from fractions import Fraction

from jaxsched.host.packing import reserved_devices
from tests.resource_problems import need


def exact(number):
    return Fraction(number).limit_denominator(1000) if number < math.inf else math.inf


class Rules:
    def __init__(self, problem):
        self.problem, self.tasks = problem, range(problem.num_tasks)
        self.devices, self.reserved = range(problem.num_devices), list(reserved_devices(problem))
        self.times = [list(map(exact, row)) for row in problem.times]
        self.release = list(map(exact, problem.release))
        self.edges = list(zip(problem.source, problem.target, problem.data, strict=True))
        self.limits = [
            {r: exact(c[j]) for r, c in problem.platform.capacity.items() if c[j] < math.inf}
            for j in self.devices
        ]
        self.peak = [
            {
                r: max((self.need(i, j, r) for i in self.tasks if self.reserved[i] == j), default=0)
                for r in self.limits[j]
            }
            for j in self.devices
        ]
        self.spans = {}  # task: (when it takes its needs, start, finish)

    def need(self, task, j, resource):
        return exact(need(self.problem, task, resource)) if self.times[task][j] else 0

    def room(self, task, j, resource):
        """What is left of device `j` if `task` is kept there too."""
        problem, here = self.problem, {task, *(i for i in self.tasks if self.reserved[i] == j)}
        kept = sum(exact(problem.keeps[resource][i]) for i in here if resource in problem.keeps)
        kept += sum(exact(s.keeps.get(resource, 0)) for s in problem.shared if here & {*s.tasks})
        return self.limits[j][resource] - kept

    def may_go(self, task, j):
        return self.times[task][j] < math.inf and all(
            max(self.need(task, j, r), self.peak[j][r]) <= self.room(task, j, r)
            for r in self.limits[j]
        )

    def fits(self, task, j, others):
        return ("cores" in self.limits[j] or not others) and all(
            sum(self.need(i, j, r) for i in [task, *others]) <= self.room(task, j, r)
            for r in self.limits[j]
        )

    def parents(self, task):
        return [parent for parent, child, _ in self.edges if child == task]

    def arrival(self, task, j):
        delay = self.problem.platform.delay
        inputs = [(a, data) for a, b, data in self.edges if b == task]
        moments = (
            self.spans[a][2] + exact(float(delay(x, self.reserved[a], j))) for a, x in inputs
        )
        return max([self.release[task], *moments])

    def note_peak(self, j, together):
        for r in self.limits[j]:
            use = min(sum(self.need(i, j, r) for i in together), self.limits[j][r])
            self.peak[j][r] = max(self.peak[j][r], use)


class Plan(Rules):
    def legal(self):
        ready = [
            i for i in self.tasks if i not in self.spans and {*self.parents(i)} <= {*self.spans}
        ]
        return [(i, j) for i in ready for j in self.devices if self.may_go(i, j)]

    def crowds(self, j, start, finish):
        there = {i: span for i, span in self.spans.items() if self.reserved[i] == j}
        moments = [start, *(a for _, a, _ in there.values() if start < a < finish)]
        return [[i for i, (_, a, b) in there.items() if a <= t < b] for t in moments]

    def step(self, action):
        task, j = action
        time, start = self.times[task][j], self.arrival(task, j)
        if time:
            for start in sorted({start, *(b for _, _, b in self.spans.values() if b > start)}):  # noqa: B020
                crowds = self.crowds(j, start, start + time)
                if all(self.fits(task, j, others) for others in crowds):
                    break
            for others in crowds:
                self.note_peak(j, [task, *others])
        self.reserved[task], self.spans[task] = j, (start, start, start + time)


class Dispatch(Rules):
    def __init__(self, problem, queue=0):
        super().__init__(problem)
        self.now, self.over, self.queue = 0, set(), queue
        self.queues, self.given = [[] for _ in self.devices], {}
        kept = [
            *({r: max(a)} for r, a in problem.keeps.items()),
            *(s.keeps for s in problem.shared),
        ]
        self.stores = {r for amounts in kept for r in amounts if amounts[r]}
        self.move_on(wait=False)

    def running(self, j=None):
        return [i for i in self.spans.keys() - self.over if j in (None, self.reserved[i])]

    def pairs(self):
        ready = [
            i
            for i in self.tasks
            if i not in self.given
            and {*self.parents(i)} <= self.over
            and self.release[i] <= self.now
        ]
        return [
            (i, j)
            for i in ready
            for j in self.devices
            if self.may_go(i, j) and (self.starts_at_once(i, j) or self.may_queue(i, j))
        ]

    def starts_at_once(self, task, j):
        return not self.queues[j] and self.fits(task, j, self.running(j))

    def may_queue(self, task, j):
        together = [task, *self.running(j), *self.queues[j]]
        return len(self.queues[j]) < self.queue and all(
            sum(self.need(i, j, r) for i in together) <= self.room(task, j, r)
            for r in self.stores & {*self.limits[j]}
        )

    def legal(self):
        return [None] * bool(self.running()) + self.pairs()

    def span(self, task, j):
        start = max(self.now, self.arrival(task, j))
        return start, start + self.times[task][j]

    def step(self, action):
        if action:
            task, j = action
            self.note_peak(j, [task, *self.running(j), *self.queues[j]])
            self.given[task], self.reserved[task] = self.now, j
            self.queues[j].append(task)
            self.take_turns()
        self.move_on(wait=action is None)

    def take_turns(self):
        for j, queue in enumerate(self.queues):
            while queue and self.fits(queue[0], j, self.running(j)):
                task = queue.pop(0)
                self.spans[task] = self.now, *self.span(task, j)

    def events(self):
        free = [i for i in self.tasks if i not in self.given and {*self.parents(i)} <= self.over]
        releases = [self.release[i] for i in free if self.release[i] > self.now]
        return [*releases, *(self.spans[i][2] for i in self.running())]

    def next_event(self):
        self.now = min(self.events())
        while ended := {i for i in self.running() if self.spans[i][2] <= self.now}:
            self.over |= ended
            self.take_turns()

    def move_on(self, wait):
        while (wait or not self.pairs()) and len(self.over) < len(self.tasks) and self.events():
            self.next_event()
            wait = False
