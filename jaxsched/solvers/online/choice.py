"""The rule that a method's name stands for while a graph runs."""

from functools import cache
from typing import Any

from jaxsched import solvers
from jaxsched.agent.policy import Policy, load_policy
from jaxsched.env.core import Env
from jaxsched.problem import InputError, Problem
from jaxsched.solvers.decode import bucket, env_for
from jaxsched.solvers.online import OPPONENTS, SHIPPED_DISPATCH_POLICY, method_name
from jaxsched.solvers.online.learned import Learned
from jaxsched.solvers.online.queues import Dmdas, WorkStealing
from jaxsched.solvers.online.replan import Replan
from jaxsched.solvers.online.replay import Replay
from jaxsched.solvers.online.rule import CriticalPath, Rule

RULES = dict(zip(OPPONENTS, (CriticalPath, Dmdas, WorkStealing, Replan), strict=True))


def online_rule(
    problem: Problem, method: str, policy: Any = None, **options: Any
) -> tuple[Rule, Env]:
    """The rule, and the padded size to run it at. `options` go to `schedule`.

    A method that plans ahead, a Plan policy included, has its plan replayed.
    """
    name, env = method_name(method), bucket(problem)
    if policy is not None and name not in solvers.POLICY_METHODS:
        raise InputError(f"the method {name} takes no policy")
    if name in RULES:
        return RULES[name](), env
    if name == "policy":
        policy = _shipped() if policy is None else policy
        policy = policy if isinstance(policy, Policy) else load_policy(policy)
        if policy.architecture.mode == "dispatch":
            return Learned(policy.variables, policy.architecture), env_for(problem, policy)
    return Replay.of(solvers.schedule(problem, name, policy, **options), env), env


@cache
def _shipped() -> Policy:
    return load_policy(SHIPPED_DISPATCH_POLICY)
