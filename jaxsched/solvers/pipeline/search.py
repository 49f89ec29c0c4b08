"""Simulated annealing over layouts and greedy rules, from the known shapes."""

from collections.abc import Iterator, Sequence
from itertools import groupby, tee
from math import hypot, inf
from random import Random
from typing import NamedTuple

import numpy as np

from jaxsched.problem.priority import TIE
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.pipeline.cuts import Placements
from jaxsched.solvers.pipeline.greedy import Rule, greedy
from jaxsched.solvers.pipeline.layout import Layout
from jaxsched.solvers.pipeline.orders import Order

# The shares of the budget at which balancing and annealing end. The rest goes to nudging.
BALANCED, ANNEALED = 0.3, 0.75
BALANCING_ROUNDS, BALANCING_MOVES, MOST_CHAINS, MOVES_PER_ORDER = 12, 1000, 8, 100
HEAT = 0.003  # the mean share by which a cost may rise in one move, at first
RULE_CHANGES = 0.3  # of the annealing's steps
NUDGED = 0.02  # of the steps, at once
# What a further stage on each device, or a device with none, must gain, as shares of the
# makespan. A stage has overheads that no spec states, and an idle rank needs another launch.
STAGE_COST, IDLE_DEVICE_COST = 0.001, 0.02
# The estimate does not see that many short stages get in each other's way.
ESTIMATED_STAGE_COST = 0.02


class _Chain(NamedTuple):
    cost: float
    layout: Layout
    rule: Rule


class Search:
    """Keeps the best plan that it is offered or finds, as `layout` and `order`."""

    layout: Layout
    order: Order

    def __init__(self, placements: Placements, budget: Budget, seed: int) -> None:
        self.placements, self.budget, self.random = placements, budget, Random(seed)
        self.cost = inf

    def offer(self, layout: Layout, makespan: float, order: Order) -> float:
        """Keep an order that fits, if it is the best so far. Returns its cost."""
        if (cost := makespan * _surcharge(layout)) < self.cost:
            self.cost, self.layout, self.order = cost, layout, order
        return cost

    def run(self) -> None:
        """Improve on the offers until the budget is spent."""
        chains, starts = [self._chain(self.layout, Rule())], self._starts()
        while self.budget.share < BALANCED and (layout := next(starts, None)):
            if not layout.excess:
                chains.append(self._chain(layout, Rule()))
        self._nudge(self._anneal(chains))

    def balanced(self, layout: Layout, heat: float = HEAT, timed: bool = False) -> Layout:
        """A layout near this one that fits if it can, and evens out the devices' estimated ends."""
        cost = _estimated_cost(layout)
        for nth in range(BALANCING_MOVES):
            if timed and self.budget.spent:
                break
            if other := self._neighbour(layout):
                rise = heat * (1 - nth / BALANCING_MOVES) * self.random.expovariate(1)
                other_cost, limit = _estimated_cost(other), cost * (1 - TIE + rise)
                if (other.excess, other_cost) <= (layout.excess, limit):
                    layout, cost = other, other_cost
        return layout

    def _starts(self) -> Iterator[Layout]:
        """The known shapes as they are, and then balanced. With no heat, that keeps them neat."""
        plain, again = tee(self.placements.shapes())
        yield from plain
        shapes = list(again)
        for heat in (0, HEAT) * BALANCING_ROUNDS:
            yield from (self.balanced(shape, heat, timed=True) for shape in shapes)

    def _anneal(self, chains: list[_Chain]) -> _Chain:
        """The chains take turns, and the worse half is dropped again and again."""
        budget, best = self.budget, min(chains, key=lambda chain: chain.cost)
        began = budget.share
        while (share := budget.share) < ANNEALED:
            progress = (share - began) / (ANNEALED - began)
            if (count := max(round(MOST_CHAINS / 64**progress), 1)) < len(chains):
                chains = sorted(chains, key=lambda chain: chain.cost)[:count]
            chain = chains.pop(0)
            limit = chain.cost * (1 + HEAT * (1 - progress) * self.random.expovariate(1))
            if self.random.random() >= RULE_CHANGES and (layout := self._promising(chain, limit)):
                other = self._chain(layout, chain.rule, limit)
            else:
                other = self._chain(chain.layout, self._changed(chain.rule), limit)
            chains.append(other if other.cost <= limit else chain)
            best = other if other.cost < best.cost else best
        return best

    def _nudge(self, chain: _Chain) -> None:
        """Make single steps due earlier or later, to reach orders that no rule gives."""
        cost, layout, rule = chain
        draw = np.random.default_rng(self.random.getrandbits(32))
        nudges = np.zeros((3 * len(layout.stages), layout.pipeline.microbatches))
        while not self.budget.spent:
            chosen = draw.random(nudges.shape) < NUDGED
            others = np.where(chosen, draw.normal(0, 1.5, nudges.shape), nudges)
            limit = cost * (1 + TIE)  # a tie is taken, however it was rounded
            if (other := self._chain(layout, rule, limit, others)).cost <= limit:
                cost, nudges = other.cost, others

    def _chain(
        self, layout: Layout, rule: Rule, limit: float = inf, nudges: np.ndarray | None = None
    ) -> _Chain:
        self.budget.used += 1
        found = greedy(layout, rule, limit / _surcharge(layout), nudges)
        return _Chain(self.offer(layout, *found) if found else inf, layout, rule)

    def _promising(self, chain: _Chain, limit: float) -> Layout | None:
        """A neighbour that would stay under `limit` with half of this layout's unforeseen waits."""
        waits = chain.cost - max(chain.layout.ends) if chain.cost < inf else 0
        for _ in range(MOVES_PER_ORDER):
            other = self._neighbour(chain.layout)
            if other and not other.excess and max(other.ends) + waits / 2 < limit:
                return other
        return None

    def _neighbour(self, layout: Layout) -> Layout | None:
        owners = _moved(layout.owners, len(layout.pipeline.devices), self.random)
        is_new = owners != layout.owners and self.placements.allow(owners)
        return Layout(layout.pipeline, owners) if is_new else None

    def _changed(self, rule: Rule) -> Rule:
        name, random = self.random.choice(Rule._fields), self.random
        if name == "patience":
            return rule._replace(patience=random.uniform(0, 0.6))
        return rule._replace(**{name: getattr(rule, name) + random.gauss(0, 0.5)})


def _surcharge(layout: Layout) -> float:
    further = len(layout.stages) / len(layout.pipeline.devices) - 1
    return 1 + STAGE_COST * further + IDLE_DEVICE_COST * layout.idle_devices


def _estimated_cost(layout: Layout) -> float:
    """A high norm of the ends. Unlike their maximum, it also falls when the second latest does."""
    latest, stages = max(layout.ends), len(layout.stages) / len(layout.pipeline.devices)
    norm = latest * hypot(*((end / latest) ** 8 for end in layout.ends)) ** (1 / 8)
    return norm * (1 + ESTIMATED_STAGE_COST * stages)


def _moved(owners: Sequence[int], devices: int, random: Random) -> list[int]:
    """The layers' devices after one random change, which may come to nothing."""
    moved, kind = list(owners), random.random()
    here, there = random.randrange(len(moved)), random.randrange(len(moved))
    if kind < 0.2:
        moved[here], moved[there] = moved[there], moved[here]
    elif kind < 0.4:  # every cut between the two places shifts by a layer
        device = moved.pop(here)
        beside = [i for i, j in enumerate(moved) if j == device]
        moved.insert(random.choice(beside) if beside and kind < 0.34 else there, device)
    elif kind < 0.5:
        moved[here] = random.randrange(devices)
    else:
        stages = [list(run) for _, run in groupby(moved)]
        here, there = random.randrange(len(stages)), random.randrange(len(stages))
        if kind < 0.8:  # one cut shifts by a layer
            there = min(max(here + random.choice((-1, 1)), 0), len(stages) - 1)
            stages[there].append(stages[there][0])
            stages[here].pop()
        elif kind < 0.9:
            stages.insert(there, stages.pop(here))
        else:  # two stages trade devices
            one, other = stages[here], stages[there]
            stages[here], stages[there] = other[:1] * len(one), one[:1] * len(other)
        moved = [j for stage in stages for j in stage]
    return moved
