"""Schedules to replay and to explain."""

from jaxsched import InputError, schedule
from tests.resource_problems import resource_problem


def feasible_schedules(seeds, **sizes):
    """HEFT's for each seed's problem with resources, unless it finds no room for what is kept."""
    for seed in seeds:
        try:
            found = schedule(resource_problem(seed, **sizes), "heft")
        except InputError:
            continue
        yield found
