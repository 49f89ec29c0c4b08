"""The rule that a method's name stands for while a graph runs."""

from dataclasses import replace
from functools import cache
from typing import Any

from jaxsched import solvers
from jaxsched.agent.policy import ENCODER_SEES_ALL, Policy, build_actor, load_policy
from jaxsched.env.core import Env
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, Problem
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.batches import bucket
from jaxsched.solvers.decode import env_for
from jaxsched.solvers.online import (
    RULE_NAMES,
    SHIPPED_DISPATCH_POLICIES,
    method_name,
    require_online,
)
from jaxsched.solvers.online.jobs import FairShare, Fifo, ShortestJobFirst, Tetris
from jaxsched.solvers.online.learned import Learned
from jaxsched.solvers.online.queues import Dmdas, WorkStealing
from jaxsched.solvers.online.replan import Replan
from jaxsched.solvers.online.replay import Replay
from jaxsched.solvers.online.rule import CriticalPath, Rule

_CLASSES = CriticalPath, Dmdas, WorkStealing, Replan, Fifo, FairShare, ShortestJobFirst, Tetris
RULES: dict[str, type[Rule]] = dict(zip(RULE_NAMES, _CLASSES, strict=True))
# A queued task is tied to its device early. On drawn graphs, that costs the shipped policies more
# than fetching ahead saves wherever the mean transfer is under this share of the mean task.
LEAST_TRANSFER = 0.07


def online_rule(
    problem: Problem,
    method: str,
    policy: Policy | FilePath | None = None,
    objective: Objective = "makespan",
    **options: Any,
) -> tuple[Rule, Env]:
    """The rule, and the padded size to run it at. `options` go to `schedule`.

    A method that plans ahead, a Plan policy included, has its plan replayed.
    """
    name, env = method_name(method), bucket(problem, objective)
    if policy is not None and name not in solvers.POLICY_METHODS:
        raise InputError(f"the method {name} takes no policy")
    if name in RULES:
        require_online(name, problem)
        return RULES[name](), replace(env, arrivals=env.arrivals or RULES[name].needs_jobs)
    if name == "policy":
        least_transfer = LEAST_TRANSFER * (policy is None)
        if policy is None:
            policy = shipped_policy(objective, bool(problem.result_table))
        policy = policy if isinstance(policy, Policy) else load_policy(policy)
        if policy.architecture.mode == "dispatch":
            require_online(name, problem)
            policy.require_no_wrappers("an online rule")
            env = env_for(problem, policy, objective)
            if problem.has_releases and build_actor(policy.architecture, env)[1].has_encoder:
                raise InputError(ENCODER_SEES_ALL)
            return Learned(policy.variables, policy.architecture, objective, least_transfer), env
    plan = solvers.schedule(problem, name, policy, objective=objective, **options)
    return Replay.of(plan, env), env


@cache
def shipped_policy(objective: Objective, has_results: bool = False) -> Policy:
    """The Dispatch policy that comes with the package for an objective, read once.

    Only that for the makespan has learnt about results, so it serves wherever they are.
    """
    return load_policy(SHIPPED_DISPATCH_POLICIES["makespan" if has_results else objective])
