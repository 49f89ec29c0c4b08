"""Run several methods on the same problems and the same random draws."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, sqrt
from operator import itemgetter
from typing import Any, Literal

import jax
import numpy as np

from jaxsched import solvers
from jaxsched.agent.policy import Policy, load_policy, read_policy
from jaxsched.env.core import MOST_FAILURES, Env
from jaxsched.env.packing import Sizes, unpack
from jaxsched.env.params import Params
from jaxsched.env.wrappers.drawing import draw
from jaxsched.env.wrappers.named import wrapper_list
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, InputWarning, Problem, Schedule, Trace
from jaxsched.problem import check as faults_of
from jaxsched.problem.errors import counted
from jaxsched.problem.jobs import OBJECTIVES, objective_name
from jaxsched.problem.noise import Noise, Transfers, checked_queue, usual_queue
from jaxsched.report.comparison import Comparison
from jaxsched.settings import user_code
from jaxsched.settings.user_code import Code
from jaxsched.solvers.batches import bucket
from jaxsched.solvers.entries import FUNCTION, OPTIMAL, SCHEDULES, Entry, Methods, entries_for
from jaxsched.solvers.exact.optimal import optimal_expected_makespan
from jaxsched.solvers.online import RULE_NAMES, require_online, usual_methods
from jaxsched.solvers.online.choice import online_rule
from jaxsched.solvers.online.replay import Replay
from jaxsched.solvers.online.simulation import Trial
from jaxsched.solvers.variant import Variant
from jaxsched.workloads.benchmarks.benchmark import Benchmark, looks_like_name, make

NOT_PROBLEMS = (
    "evaluate takes problems, a generator or a benchmark; `jaxsched.load` reads a problem's file"
)
MOST_DRAWS, MOST_GRAPHS, GRAPHS = 10_000_000, 100_000, 128
FirstTrace = Callable[[], Trace] | None


def evaluate(
    problems: Problem | Sequence[Problem] | Callable[[jax.Array], Params] | Benchmark | str,
    methods: Methods | None = None,
    noise: Noise | Sequence[Noise] | None = None,
    *,
    draws: int = 200,
    seed: int = 0,
    transfers: Transfers | None = None,
    max_failures: int | None = None,
    seconds: float | None = None,
    check: bool = False,
    network: Code = None,
    trust_code: bool = False,
    on_result: Callable[[str, int, FirstTrace], object] | None = None,
    objective: Code = None,
    graphs: int | None = None,
    wrappers: Sequence[Code] | None = None,
    features: Sequence[Code] = (),
    append_only: bool = False,
    mode: Literal["plan", "dispatch"] | None = None,
    queue: int | None = None,
) -> Comparison:
    """Each method's cost on each problem and draw. The first method is the one compared with.

    Args:
        problems: or a `key -> params` that draws them, such as a `Generator`; or a benchmark or its
            name, which fixes the noise and the objective too.
        methods: a list, or a mapping from labels. Each is a name; a `Policy`, or a list with one
            for each training seed; a function `(state, step, params) -> action`; or a list with a
            finished `Schedule` of each problem. Among the names are `module:function`,
            `schedules:PATH` and `policy:PATH`, where `A+B` or a `*` pattern gives several paths.
            By default the policy, HEFT, and the online rules that suit the problems.
        noise: one for all problems, or one each. Without it there is a single draw.
        transfers: when data leaves, as in `Env`; by default `on_finish`.
        max_failures: the most in one run; by default so many that the cap seldom matters.
        seconds: for each plan of a method such as `search`.
        check: put the trace of every draw through the checker.
        network: as in `load_policy`, for the stored policies that need one; likewise `features`
            and `trust_code`.
        on_result: told a label and a problem's index when that is done, with a function that
            gives the trace of its first draw, if it has one.
        objective: what methods are compared by: `makespan` (the default), `mean-completion`, or
            your own `(final state, params) -> cost`. Ours aim for the makespan under yours.
        graphs: how many problems a generator draws; by default 128.
        wrappers: all methods play under these, innermost first. By default they are those that
            the given policies were trained under, which then decide `append_only` too.
        append_only: Plan puts no task into a gap, as with `max_gaps=0`.
        mode: the action space of your functions, and of HEFT and schedules under wrappers. By
            default that of the first trained policy, else Plan; but Dispatch under noise.
        queue: how many tasks a busy device also takes, as in `Env`. By default 4 with transfers
            on assignment, where a queued task's data travels while the device works; else 0.
    """
    is_own = objective is not None and user_code.is_own(objective)
    best_known = None
    if isinstance(problems, str):
        if not looks_like_name(problems):
            raise InputError(NOT_PROBLEMS)
        problems = make(problems)
    if isinstance(problems, Benchmark):
        benchmark = problems
        objective = objective if is_own or not objective else objective_name(objective)
        given = {"noise": noise, "transfers": transfers, "max_failures": max_failures}
        for name, setting in (given | {"objective": objective, "queue": queue}).items():
            if setting is not None:
                benchmark.require(name, setting, getattr(benchmark, name))
        noise, objective = benchmark.noise, benchmark.objective
        transfers, max_failures, queue = (
            benchmark.transfers,
            benchmark.max_failures,
            benchmark.queue,
        )
        best_known = np.array([reference.best_known for reference in benchmark.references])
        mode = mode or ("dispatch" if benchmark.online else None)
        problems = benchmark.problems
    for name, value, low, high in (("draws", draws, 1, MOST_DRAWS), ("seed", seed, 0, 2**31 - 1)):
        if not low <= value <= high:
            raise InputError(f"{name} is {value}; it must be from {low} to {high:,}")
    given_problems, drawn = problems_of(problems, graphs, seed)
    noises = _noises(noise, given_problems)

    def load(path: FilePath) -> Policy:
        stored = read_policy(path)
        own = None if stored.architecture.is_built_in else network
        rules = wrappers if stored.wrappers else None
        return load_policy(path, own, trust_code, wrappers=rules, features=features)

    aim = objective_name("makespan" if is_own or objective is None else objective)
    problems = [problem.from_origin for problem in given_problems]
    origins = np.array([problem.origin for problem in given_problems])
    methods = usual_methods(problems, aim) if methods is None else methods
    entries, draws = entries_for(methods, given_problems, load), 1 if noise is None else draws
    cap = _cap(max(each.failures for each in noises), max_failures)
    transfers = transfers or "on_finish"
    queue = usual_queue(transfers) if queue is None else checked_queue(queue)
    simulated = noise is not None or transfers != "on_finish" or queue != 0
    own_objective = user_code.resolve(objective) if is_own else None
    variant = _variant(entries, wrappers, own_objective, append_only, mode, simulated)
    has_extras = drawn[0] and drawn[0].extras is not None
    is_varied = bool(variant.wrappers or is_own or variant.append_only or has_extras)
    if is_varied:  # a user's code sees the sizes that it would see in training on these problems
        sizes = Sizes.held_by(drawn[0]) if drawn[0] else Env.fitting(problems).sizes
        variant = replace(variant, sizes=sizes)
    _require_playable(entries, variant, is_varied, check)
    _require_fair(entries, problems, aim)
    exact = {
        label: origins + list(map(_optimum, problems, noises))
        for label, entry in entries.items()
        if entry.method == OPTIMAL
    }
    # The first axis is of the makespan, the mean completion and, if there is one, the own cost.
    heft = np.empty((len(OBJECTIVES) + is_own, len(problems)))
    results = {
        label: np.empty((len(heft), len(entry.runs), len(problems), draws))
        for label, entry in entries.items()
        if label not in exact
    }
    options = {"seconds": seconds, "seed": seed, "objective": aim}
    for index, problem in enumerate(problems):
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index)
        plan = solvers.heft(problem)
        settings = noises[index], float(plan.makespan), key, draws, transfers, cap, queue
        trial = Trial(problem, drawn[index] if is_varied else None, simulated, *settings)
        if is_varied:
            quiet = replace(trial, is_simulated=False, draws=1, transfers="on_finish", queue=0)
            heft[:, index] = variant.play(quiet, "heft", None, **options)[:, 0]
        else:
            heft[:, index] = list(map(plan.cost, OBJECTIVES))
        for label, found in results.items():
            (method, runs), trace = entries[label], None
            for nth, run in reversed(list(enumerate(runs))):
                run = _from_origin(run[index]) if method == SCHEDULES else run
                if is_varied or method == FUNCTION:
                    found[:, nth, index] = variant.play(trial, method, run, **options)
                else:
                    found[:, nth, index], trace = _play(trial, method, run, check, options)
            if on_result:
                on_result(label, index, trace and partial(_delayed, trace, given_problems[index]))
    leads = np.array([problem.shift_of("mean-completion") for problem in given_problems])
    return Comparison(
        [problem.name for problem in problems],
        heft[0] + origins,
        {label: found[0] + origins[:, None] for label, found in results.items()},
        exact,
        {label: found[1] + leads[:, None] for label, found in results.items()},
        heft[1] + leads,
        user_code.short_name(objective) if is_own else aim,
        None if is_varied else best_known,
        origins,
        own_costs={label: found[2] for label, found in results.items() if is_own},
        heft_own_costs=heft[2] if is_own else None,
        wrappers=list(map(user_code.short_name, variant.wrappers)),
    )


def problems_of(
    given: Any, graphs: int | None, seed: int
) -> tuple[list[Problem], Sequence[Params | None]]:
    """The problems that `evaluate` plays for these arguments; and their params, if it drew them."""
    if not callable(given):
        if graphs is not None:
            raise InputError("graphs is how many problems a generator draws, and there is none")
        problems = [given] if isinstance(given, Problem) else list(given)
        if not all(isinstance(problem, Problem) for problem in problems):
            raise InputError(NOT_PROBLEMS)
        return problems, [None] * len(problems)
    if not 1 <= (graphs := GRAPHS if graphs is None else graphs) <= MOST_GRAPHS:
        raise InputError(f"graphs is {graphs}; it must be from 1 to {MOST_GRAPHS:,}")
    keys = jax.random.split(jax.random.key(seed), graphs)
    batch = jax.device_get(jax.jit(jax.vmap(partial(draw, given)))(keys))
    if np.isnan(batch.scale).any():
        raise InputError("the generator drew a bad problem; call it outside jit to see why")
    if batch.noise:
        raise InputError("give evaluate a generator without noise, and the noise as `noise`")
    drawn = [jax.tree.map(itemgetter(nth), batch) for nth in range(graphs)]
    return [unpack(params, f"graph {nth}") for nth, params in enumerate(drawn)], drawn


def _noises(noise: Noise | Sequence[Noise] | None, problems: Sequence[Problem]) -> list[Noise]:
    noises = list(noise) if isinstance(noise, Sequence) else [noise or Noise()] * len(problems)
    if not all(isinstance(each, Noise) for each in noises):
        raise InputError(f"noise must be a Noise, such as Noise(cv=0.3), not {noise!r}")
    if not problems or len(noises) != len(problems):
        raise InputError("evaluate needs at least one problem, and one noise for all or for each")
    for problem, its_noise in zip(problems, noises, strict=True):
        its_noise.validate_for(problem)
    return noises


def _variant(
    entries: Mapping[str, Entry],
    wrappers: Sequence[Code] | None,
    objective: Code,
    append_only: bool,
    mode: Literal["plan", "dispatch"] | None,
    is_simulated: bool,
) -> Variant:
    """The rules that `evaluate` was given, filled in from those that the policies had."""
    policies = [run for entry in entries.values() for run in entry.runs if isinstance(run, Policy)]
    wrapped = [policy for policy in policies if policy.wrappers]
    if wrappers is None:
        if len({tuple(map(user_code.short_name, each.wrappers)) for each in wrapped}) > 1:
            raise InputError(
                "these policies were trained under different wrappers; "
                "say with `wrappers` or --wrappers which all methods are to play under"
            )
        wrappers = wrapped[0].wrappers if wrapped else ()
    if mode not in (None, "plan", "dispatch") or (mode == "plan" and is_simulated):
        raise InputError(
            f"the mode must be 'dispatch', or 'plan' without noise or queues; not {mode!r}"
        )
    is_online = is_simulated or (policies and policies[0].architecture.mode == "dispatch")
    append_only = append_only or any(policy.append_only for policy in wrapped)
    mode = mode or ("dispatch" if is_online else "plan")
    return Variant(wrapper_list(wrappers), objective, append_only, mode)


def _require_playable(
    entries: Mapping[str, Entry], variant: Variant, is_varied: bool, check: bool
) -> None:
    methods = {entry.method for entry in entries.values()}
    if is_varied and OPTIMAL in methods:
        raise InputError(f"the method {OPTIMAL!r} goes with no rules or objective of your own")
    if check and (is_varied or FUNCTION in methods):
        raise InputError("check goes with no wrappers, objective, extras or policy of your own")
    for label, entry in entries.items():
        # Under wrappers, only a schedule's devices and order count, and its times may be any.
        for plan in entry.runs[0] if entry.method == SCHEDULES and not variant.wrappers else ():
            if faults := faults_of(plan):
                raise InputError(f"{label}: that of {plan.problem} is infeasible: {faults[0]}")


def _play(
    trial: Trial, method: str, run: Any, check: bool, options: dict[str, Any]
) -> tuple[np.ndarray, FirstTrace]:
    """`Variant.play` under the problem's own rules; and the first trace, if it was simulated."""
    problem = trial.problem
    # Under arrivals the shipped policy is the online one, as its rivals are.
    is_online = method == "policy" and run is None and problem.has_releases
    if method == SCHEDULES and trial.is_simulated:
        env = bucket(problem, options["objective"])
        return trial.play(Replay.of(run, env), env, check)
    if trial.is_simulated or is_online or method in RULE_NAMES:
        return trial.play(*online_rule(problem, method, run, **options), check)
    plan = run if method == SCHEDULES else solvers.schedule(problem, method, run, **options)
    return np.array([[plan.cost(each)] for each in OBJECTIVES]), None


def _from_origin(plan: Schedule) -> Schedule:
    problem = plan.problem
    start, finish = plan.start - problem.origin, plan.finish - problem.origin
    return replace(plan, problem=problem.from_origin, start=start, finish=finish)


def _delayed(trace: Callable[[], Trace], problem: Problem) -> Trace:
    return trace().delayed(problem.origin, problem)


def _require_fair(entries: Mapping[str, Entry], problems: Sequence[Problem], aim: str) -> None:
    """Refuse, before any work, a method that cannot run; and name those that see the future."""
    methods = {entry.method for entry in entries.values()}
    if OPTIMAL in methods and aim != "makespan":
        raise InputError(f"the method {OPTIMAL!r} knows only the makespan")
    for problem in problems:
        for method in sorted(methods & {*RULE_NAMES}):
            require_online(method, problem)

    def plans_ahead(entry: Entry) -> bool:
        if entry.method == "policy":
            return any(run and run.architecture.mode != "dispatch" for run in entry.runs)
        return entry.method not in (*RULE_NAMES, OPTIMAL, FUNCTION)

    planners = [label for label, entry in entries.items() if plans_ahead(entry)]
    if planners and any(problem.has_releases for problem in problems):
        message = f"a plan knows each job before it arrives, unlike a rule: {', '.join(planners)}"
        warnings.warn(message, InputWarning, stacklevel=3)


def _cap(mean_failures: float, chosen: int | None) -> int:
    usual = min(ceil(mean_failures + 4 * sqrt(mean_failures)), MOST_FAILURES)
    cap = max(usual, Env.max_failures) if chosen is None else chosen
    if 0 <= cap < mean_failures:
        message = (
            f"a run has only its first {counted(cap, 'failure')}, not the mean of {mean_failures:g}"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    return cap


def _optimum(problem: Problem, noise: Noise) -> float:
    if not noise.exponential or noise.stragglers or noise.failures:
        raise InputError("the method 'optimal' needs exponential times and no other noise")
    return optimal_expected_makespan(problem)
