"""The names of the columns, in sets. Each is that of a function in a module beside this one.

Stored runs and policies rely on both: a column keeps its meaning, and a set its members and order.
"""

from collections.abc import Sequence

from jaxsched.problem import InputError
from jaxsched.problem.errors import suggestion
from jaxsched.settings.user_code import Code, is_own, require_code

BASIC = (
    *("time", "time_over_best", "cost_over_best", "finish_over_best", "path_over_best"),
    *("lookahead_over_best", "arrival_over_best", "start_over_earliest", "wait_for_device"),
    *("idle_before", "fills_gap_or_busy", "path_over_horizon", "finish_plus_rank"),
    *("lookahead_over_path", "free_over_mean", "load_over_mean", "price", "delay_to_others"),
    *("worst_delay_to_others", "regret", "rank_under_top", "children", "mean_transfer_out"),
    "parents",
)
QUEUES = (
    *("backlog", "finish_over_elsewhere", "lookahead_over_elsewhere"),
    "path_elsewhere_over_horizon",
)
WAITING = "delay_to_coming", "delay_to_coming_past_slack", "slowness", "deviation"
OUTLOOK = (
    *("likely_path_over_best", "likely_path_over_horizon", "pull_over_best", "key_slack"),
    *("upcoming_over_mean", "queue_over_mean", "key_child_load", "key_child_queue"),
)
JOINS = (
    *("join_path_over_best", "join_path_over_horizon", "join_path_over_own", "joins_over_best"),
    *("join_slack", "join_is_here", "least_transfer", "awaited_parents", "delay_to_children"),
    *("worst_delay_to_children", "load_over_horizon", "load_under_greatest"),
)
PREFETCH = (
    *("tasks_ahead", "time_until_free", "transfer_time", "delay_by_waiting"),
    *("delay_by_waiting_for_device", "fetching_path_over_best", "fetching_path_over_longest"),
    *("fetching_children_over_best", "fetching_tail_over_best", "fetching_tail_over_longest"),
    *("fetching_slack", "other_parents_of_key_child", "has_queues"),
)
RESOURCES = (
    *("share_unused", "time_unused", "mean_share", "least_room_left", "mean_room_left"),
    *("alignment", "share_to_keep", "share_kept", "blocked_rank_over_own"),
)
JOBS = (
    *("is_for_completion", "job_work_left", "job_work_over_first", "job_path_left"),
    *("rank_under_job_path", "job_tasks_left", "jobs_left", "path_over_job"),
)
SHARING = *RESOURCES, *JOBS
STREAMS = (
    *("slack_over_time", "slack_in_queue_over_time", "time_over_job_path", "job_work_over_path"),
    *("shorter_work_over_path", "demand_of_shorter_jobs", "demand_while_running"),
    *("share_blocked", "room_over_share"),
)
# For the mean completion, a policy with `STREAMS` gets 0 for these columns and entries of the
# context. Most grow with the number or size of the jobs, or tell how soon the next task ends. What
# a policy learns from them on short streams makes it wait far too long on long ones.
HIDDEN_ON_STREAMS = (
    *("wait_for_device", "idle_before", "path_over_horizon", "finish_plus_rank"),
    *("lookahead_over_path", "free_over_mean", "load_over_mean", "delay_to_others"),
    *("worst_delay_to_others", "rank_under_top", "children", "parents", *QUEUES),
    *("delay_to_coming", "delay_to_coming_past_slack", "likely_path_over_horizon", "key_slack"),
    *("upcoming_over_mean", "queue_over_mean", "key_child_load", "key_child_queue"),
    *("delay_by_waiting", "delay_by_waiting_for_device", "fetching_path_over_longest"),
    *(
        "fetching_tail_over_longest",
        "fetching_slack",
        "other_parents_of_key_child",
        "blocked_rank_over_own",
    ),
    *("load_over_horizon", "relative_load_over_horizon", "work_left"),
    *("work_left_to_rank", "ready_per_device", "next_event", "horizon_ahead"),
)
NOT_PLAIN = *SHARING, *STREAMS  # the columns of `Options.sharing`
RESULTS = (
    *("share_stored", "mean_share_stored", "share_new", "share_gained", "share_freed"),
    *("share_freed_in_all", "share_spare", "wait_for_room", "is_reserved", "child_is_reserved"),
    *("tasks_overtaken", "tasks_before_child", "parents_awaited_by_child", "share_of_devices"),
    *("tasks_without_room", "ready_rank_over_own"),
)
# Each of these groups has its own table in `Options`, and its own layer in the built-in network.
ADDED = {"results": RESULTS, "prefetch": PREFETCH}
_IN_DISPATCH = *BASIC, *QUEUES, *WAITING
SETS = {
    "plan": {
        "lean": BASIC + JOINS[:8],
        "basic": BASIC,
        "extended": (*BASIC, *QUEUES, *OUTLOOK, *JOINS),
    },
    "dispatch": {"lean": _IN_DISPATCH, "basic": _IN_DISPATCH, "extended": _IN_DISPATCH + OUTLOOK},
}
# The names of the `Tables` that every decision reads. `READERS` has each other table, with the
# columns that need it.
TABLES = "tail", "key_children", "prices", "demand", "mean_delay", "transfer_out", "spread"
READERS = {
    "likely_tail": (*OUTLOOK[:2], *JOINS[:8]),
    "pull": ("pull_over_best",),
    "key_slack": ("key_slack",),
    "upcoming": ("upcoming_over_mean",),
    "likely_times": (*JOINS[:10], *PREFETCH),
    "chains": JOINS[:8],
    "key_parents": (*JOINS[:8], *PREFETCH),
    "fetching_tail": PREFETCH,
}


def expand(
    features: Code | Sequence[Code],
    mode: str,
    sharing: bool,
    results: bool = False,
    queues: bool = False,
) -> tuple[Code, ...]:
    """The columns that some names of sets and of single columns stand for, each once.

    A user's own function, or its `module:name`, is a column too. With `sharing`, that is for
    problems with resources or jobs, every set brings `SHARING` too. With `results` it brings
    `RESULTS`, and with `queues` `PREFETCH`. The set `sharing` brings only those three, and the sets
    `results` and `prefetch` only the last two. In Dispatch, the set `streams` is like `sharing`,
    and makes `STREAMS` take the place of the other columns on jobs.
    """
    names: Sequence[Code] = features if isinstance(features, list | tuple) else [features]
    sets = SETS[mode] | {"sharing": (), "results": (), "prefetch": ()}
    if mode == "dispatch":
        sets["streams"] = ()
    for name in filter(is_own, names):
        require_code("a feature", name or 0)
    known = [*sets, *sets["extended"], *SHARING, *RESULTS, *PREFETCH]
    known += STREAMS * ("streams" in sets)
    if unknown := [name for name in names if not is_own(name) and name not in known]:
        advice = suggestion(unknown[0], known)
        raise InputError(f"the mode {mode!r} has no feature {unknown[0]!r}: {advice}")
    found = [column for name in names for column in sets.get(name, [name])]
    if not of_every_problem(found):
        raise InputError("features must name a column that every problem has")
    named = sets.keys() & names
    if sharing and named - ADDED.keys():
        found += (*RESOURCES, "is_for_completion", *STREAMS) if "streams" in named else SHARING
    found += (RESULTS * results + PREFETCH * queues) * bool(named)
    return tuple(dict.fromkeys(found))


def of_every_problem(columns: Sequence[Code]) -> list[Code]:
    """Those that are not about resources, jobs, results or queues, which are `Options.pairs`."""
    return [name for name in columns if name not in (*NOT_PLAIN, *RESULTS, *PREFETCH)]


def tables_for(columns: Sequence[Code], mode: str) -> tuple[str, ...]:
    """The names of the tables that these columns need."""
    read = [table for table, readers in READERS.items() if set(readers) & set(columns)]
    return *TABLES, *read, *["suited"] * (mode == "dispatch")
