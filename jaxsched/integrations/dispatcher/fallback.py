"""Safe orders for a problem that does not have the platform to itself, or has begun."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing import SafeOrder, reserved_devices, safe_order
from jaxsched.host.room import has_room
from jaxsched.integrations.dispatcher.submission import CANCELLED, WAITING, Submission, counting_all
from jaxsched.problem import InputError, Platform, Problem


def fallback(problem: Problem) -> SafeOrder:
    """`safe_order` for any problem. Without results, only its devices matter."""
    if problem.results and not problem.result_table:
        problem = counting_all(problem)
    if problem.result_table:
        return safe_order(problem)
    return SafeOrder(np.argsort(problem.depth, kind="stable"), reserved_devices(problem))


def fallbacks(work: Submission, unreserved: NDArray, peak: NDArray) -> Iterator[SafeOrder]:
    """Those to try for a new problem: its plan, one for empty devices, then some for the room left.

    The arguments are as in `Room`.
    """
    problem, resources = work.expected, work.claim.resources
    if work.plan and has_room(problem, work.plan.device, work.plan.order):
        yield SafeOrder(work.plan.order, work.plan.device)
    yield fallback(problem)
    is_kept = resources.sizes.any(axis=0) | (unreserved < resources.capacity).any(axis=0)
    for left in (unreserved, unreserved - peak * is_kept):
        with suppress(InputError):
            platform = _with_capacity(problem.platform, resources.names, left)
            yield fallback(problem.replace(platform=platform))


def fallback_for_rest(
    work: Submission, device: NDArray, usable: NDArray, room: NDArray
) -> SafeOrder:
    """One in which the tasks that have started come first, and only those that wait change devices.

    Args:
        device: `[n]` each task's device so far.
        usable: `[n, k]` where the tasks that wait may go.
        room: `[k, r]` for all that the problem needs, keeps and makes.

    Raises:
        InputError: if none is found.
    """
    problem, resources, waits = work.expected, work.claim.resources, work.status == WAITING
    is_wanted = work.status != CANCELLED
    started = np.flatnonzero(is_wanted & ~waits)
    started = started[np.argsort(problem.depth[started], kind="stable")]
    # The started tasks are chained, and the last of them comes before each that waits.
    source = [problem.source, started[:-1], np.repeat(started[-1:], waits.sum())]
    target = [problem.target, started[1:], np.flatnonzero(waits & bool(len(started)))]
    edges = np.unique([np.concatenate(source), np.concatenate(target)], axis=1)
    results = [
        each._replace(readers=[task for task in each.readers if is_wanted[task]])
        for each in problem.results
        if (waits[list(each.readers)].any() if each.readers else is_wanted[each.producer])
    ]
    # A result whose readers are all cancelled is there only while its producer runs.
    needs = resources.needs.copy()
    if table := resources.results:
        is_unread = np.isin(np.arange(len(table.names)), table.read)
        is_unread[table.read[is_wanted[table.reader]]] = False
        np.add.at(needs, table.producer[is_unread], table.sizes[is_unread])
    usable = np.where(waits[:, None], usable, device[:, None] == np.arange(len(room)))
    platform = _with_capacity(problem.platform, resources.names, room)
    return fallback(
        problem.replace(
            platform=platform.replace(classes=platform.names),
            class_times=np.where(usable, problem.times, inf),
            source=edges[0],
            target=edges[1],
            data=np.zeros(edges.shape[1]),
            needs=dict(zip(resources.names, needs.T * waits, strict=True)),
            results=results,
        )
    )


def _with_capacity(platform: Platform, names: Sequence[str], room: NDArray) -> Platform:
    """With `[k, r]` room in place of what the devices state."""
    limits = dict(zip(names, np.maximum(room, 0).T, strict=True))
    stated = platform.capacity.items()
    return platform.replace(
        capacity={name: np.where(most < inf, limits[name], inf) for name, most in stated}
    )
