"""Successive halving, worked out afresh from the trials' curves, so that nothing is stored."""

from collections.abc import Mapping, Sequence
from math import inf

from jaxsched.training.sweep.trial import Trial, sort_key


def halve(
    settings: Mapping[int, Sequence[Trial]],
    rungs: Sequence[int],
    factor: int,
    eager: bool,
    granted: Mapping[int, float],
) -> tuple[dict[int, float], set[int]]:
    """The update up to which each setting may train now, and the settings that are dropped.

    When all have reached a rung, the best one in `factor` go on, rounded up. Before that none
    does, unless `eager`: then the best of those that are there, rounded down, as in asynchronous
    successive halving (Li et al., 2020). A setting that has gone on, or was `granted` a later
    update, is never called back.
    """
    limits: dict[int, float] = {}
    dropped: set[int] = set()
    entrants, settled = list(settings), True
    for rung in rungs:
        there = [n for n in entrants if all(trial.has_reached(rung) for trial in settings[n])]
        settled = settled and len(there) == len(entrants)
        keep = -(-len(there) // factor) if settled else len(there) // factor * eager
        best = sorted(there, key=lambda n: sort_key(settings[n], rung))[:keep]
        going = {*best, *(n for n in entrants if any(_is_past(t, rung) for t in settings[n]))}
        going.update(n for n in entrants if granted.get(n, 0) > rung)
        staying = [n for n in entrants if n not in going]
        limits |= dict.fromkeys(staying, rung)
        dropped.update(staying if settled else ())
        entrants = [n for n in entrants if n in going]
    return limits | dict.fromkeys(entrants, inf), dropped


def _is_past(trial: Trial, rung: int) -> bool:
    return trial.update > rung or (trial.update == rung and trial.status == "diverged")
