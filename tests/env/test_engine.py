"""Every combination of the engine's parts, in both forms, against a plain Python simulator."""

import math
import random
from itertools import count, islice

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, Noise, Platform
from tests import sharing_reference
from tests.resource_problems import resource_problem

N, K = 14, 4
ROUGH = Noise(cv=0.5, stragglers=1.5, failures=3.0, permanent=0.3, repair_time=0.3)


class Replay(sharing_reference.Dispatch):
    """Takes its work, slowdowns and outages from a trace, and keeps its own clock."""

    def __init__(self, trace, queue):
        self.trace, self.down = trace, {}
        self.outages = sorted(trace.outages, key=lambda outage: outage.start)
        tasks = range(trace.problem.num_tasks)
        self.works = [[a.work for a in trace.attempts if a.task == i] for i in tasks]
        super().__init__(trace.problem, queue)

    def repairs(self):
        return [end for end in self.down.values() if end < math.inf]

    def pairs(self):
        return [(i, j) for i, j in super().pairs() if j not in self.down]

    def legal(self):
        can_wait = len(self.over) < len(self.tasks) and bool(self.running() or self.repairs())
        return [None] * can_wait + self.pairs()

    def span(self, task, j):
        start = max(self.now, self.arrival(task, j))
        if self.trace.transfers == "on_assignment":
            delay = self.problem.platform.delay
            delays = [delay(x, self.reserved[a], j) for a, b, x in self.edges if b == task]
            start = max(self.now, self.given[task] + max(delays, default=0))
        end = start + self.works[task].pop(0)
        for device, moment, factor in self.trace.slowdowns:
            if device == j and end > moment:
                end = max(start, moment) + (end - max(start, moment)) * factor
        return start, end

    def events(self):
        return [*super().events(), *self.repairs()]

    def next_event(self):
        if self.outages and self.outages[0].start < min(self.events()):
            device, self.now, self.down[device] = self.outages.pop(0)
            for task in [*self.running(device), *self.queues[device]]:
                self.spans.pop(task, None)
                del self.given[task]
            self.queues[device].clear()
            return
        super().next_event()
        self.down = {j: end for j, end in self.down.items() if end > self.now}


def problems(resources, arrivals, shortest):
    for seed in count():
        problem = resource_problem(seed, tasks=(3, N), releases=arrivals, shortest=shortest)
        if not resources:
            own = problem.platform
            plain = Platform(own.names, own.classes, own.bandwidth, own.latency)
            problem = problem.replace(platform=plain, needs={}, keeps={}, shared=[])
        if bool(problem.resources) == resources and problem.has_releases == arrivals:
            yield seed, problem


def encode(action):
    return 0 if action is None else 1 + action[0] * K + action[1]


@pytest.mark.parametrize("queue", [0, pytest.param(2, marks=pytest.mark.slow)], ids=["", "queues"])
@pytest.mark.parametrize("noise", [False, True], ids=["", "noise"])
@pytest.mark.parametrize("arrivals", [False, True], ids=["", "arrivals"])
@pytest.mark.parametrize("resources", [False, True], ids=["", "resources"])
def test_each_step_equals_the_plain_simulators(resources, arrivals, noise, queue, form):
    parts = {"max_resources": 3 * resources, "max_keeps": 4 * resources, "arrivals": arrivals}
    env = Env(N, K, 64, transfers="either" if noise else "on_finish", queue=queue, **parts)
    reset, step, aborted = jax.jit(env.reset), jax.jit(env.step), 0
    for seed, problem in islice(problems(resources, arrivals, shortest=int(noise)), 40):
        params, rng = env.pack(problem), random.Random(seed)
        params = jaxsched.with_noise(params, ROUGH, horizon=20.0) if noise else params
        (state, seen), history = reset(jax.random.key(seed), params), []
        while not seen.done:
            legal = np.flatnonzero(seen.action_mask).tolist()
            history.append((float(seen.observation.time), legal, action := rng.choice(legal)))
            state, seen = step(state, action, params)
        assert len(history) <= env.max_steps and not seen.info["illegal"]

        if noise:
            trace = jaxsched.to_trace(problem, state, params)
            twin, aborted = Replay(trace, queue), aborted + trace.columns.aborted.sum()
            assert jaxsched.check_trace(trace) == [], seed
            assert trace.complete or -seen.reward > trace.end
        else:
            twin = sharing_reference.Dispatch(problem, queue)
        for time, legal, action in history:
            choices = {encode(choice): choice for choice in twin.legal()}
            assert legal == list(choices) and time == pytest.approx(twin.now, rel=1e-4), seed
            twin.step(choices[action])
        assert not twin.legal() and seen.info["failed"] == (len(twin.over) < problem.num_tasks)
        if not seen.info["failed"]:
            assert -seen.reward == pytest.approx(float(twin.now), rel=1e-4), seed
    assert aborted > 10 or not noise


def test_a_queued_task_has_its_turn_only_when_the_clock_moves(form):
    """A batch, and the dense form, also go through the events for a member that has none."""
    problem = jaxsched.Problem("abcd", [[0], [1], [1], [1]], [], [], [], Platform.of(2))
    env = Env.fitting([problem], queue=1)
    params, step = env.pack(problem), jax.jit(env.step)
    state, _ = jax.jit(env.reset)(jax.random.key(0), params)
    for task in (0, 1):
        state, _ = step(state, 1 + 2 * task, params)
    assert state.queues.tasks.tolist() == [[1], [-1]]
