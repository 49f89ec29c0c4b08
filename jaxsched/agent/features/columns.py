"""The name of each number in `Options`, in order.

Saved policies were trained on exactly these, so a change to them needs a new policy format.
"""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
from jax import Array

PAIRS = (
    "time",
    "time_over_best",  # "best" is over the devices of the same task
    "cost_over_best",
    "finish_over_best",
    "path_over_best",
    "lookahead_over_best",
    "arrival_over_best",
    "start_over_earliest",  # of all pairs
    "wait_for_device",
    "idle_before",
    "fills_gap_or_busy",
    "path_over_horizon",
    "finish_plus_rank",
    "lookahead_over_path",
    "free_over_mean",
    "load_over_mean",
    "price",
    "delay_to_others",
    "worst_delay_to_others",
    "regret",
    "rank_under_top",
    "children",
    "mean_transfer_out",
    "parents",
)
DISPATCH_PAIRS = (
    *PAIRS,
    "backlog",
    "finish_over_elsewhere",
    "lookahead_over_elsewhere",
    "path_elsewhere_over_horizon",
    "delay_to_coming",
    "delay_to_coming_past_slack",
    "slowness",
    "deviation",
)
QUEUE = DISPATCH_PAIRS[len(PAIRS) :][:4]
OUTLOOK = (
    "likely_path_over_best",
    "likely_path_over_horizon",
    "pull_over_best",
    "key_slack",
    "upcoming_over_mean",
    "queue_over_mean",
    "key_child_load",  # on the devices that it will want, over the mean
    "key_child_queue",  # there, over this pair's finish
)
JOINS = (
    "join_path_over_best",
    "join_path_over_horizon",
    "join_path_over_own",  # over the path that no other input holds up
    "joins_over_best",  # summed over the task's joins
    "join_slack",
    "join_is_here",
    "least_transfer",  # on the way there
    "awaited_parents",
    "delay_to_children",  # of the other tasks
    "worst_delay_to_children",
    "load_over_horizon",
    "load_under_greatest",
)
EXTENDED_PAIRS = (*PAIRS, *QUEUE, *OUTLOOK, *JOINS)
EXTENDED_DISPATCH_PAIRS = (*DISPATCH_PAIRS, *OUTLOOK)
CONTEXT = (
    "load_over_horizon",
    "relative_load_over_horizon",
    "work_left_to_rank",
    "work_left",
    "ready_per_device",
    "inverse_devices",
    "mean_delay",
    "heterogeneity",
)
DISPATCH_CONTEXT = (
    *CONTEXT,
    "next_event",
    "horizon_ahead",
    "idle_share",
    "capacity_lost",
    "mean_cv",
    "transfers_on_assignment",
)
ESTIMATES = (
    "last_finish",
    "horizon",
    "load",
    "horizon_or_load",
    "start_plus_rank",
    "work_left",
    "top_rank",
    "share_unassigned",
)
RESOURCES = (
    "share_unused",  # of the device, by the resource of which the task holds most
    "time_unused",
    "mean_share",
    "least_room_left",
    "mean_room_left",
    "alignment",
    "share_to_keep",
    "share_kept",
    "blocked_rank_over_own",
)
JOBS = (
    "is_for_completion",
    "job_work_left",
    "job_work_over_first",
    "job_path_left",
    "rank_under_job_path",
    "job_tasks_left",
    "jobs_left",
    "path_over_job",
)
SHARING = (*RESOURCES, *JOBS)
LAST_PASS = (
    "same_device",
    "slack",
    "is_critical",
    "latest_over_first",
    "start_over_latest",
    "finish_over_latest",
    "finish_over_next_there",
    "data_over_needed",
    "sent_to_key_children",
    "lateness",
    "horizon_over_makespan",
)
BRANCHES = {"resources": SHARING, "completion": SHARING, "last_pass": LAST_PASS}


def stacked(columns: Mapping[str, Array], names: Sequence[str]) -> Array:
    """The named columns, broadcast to one shape, along a new last axis."""
    assert columns.keys() == set(names), columns.keys() ^ set(names)
    ordered = jnp.broadcast_arrays(*(columns[name] for name in names))
    return jnp.stack(ordered, axis=-1, dtype=jnp.float32)
