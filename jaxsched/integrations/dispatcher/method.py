"""Who answers: a plan, a compiled rule, or the heuristic until that rule is compiled."""

from collections import Counter
from math import inf
from typing import Any

import numpy as np

from jaxsched import solvers
from jaxsched.integrations.dispatcher.compiled.packed_policy import PackedPolicy
from jaxsched.integrations.dispatcher.compiled.rule import CompiledRule
from jaxsched.integrations.dispatcher.heuristics import follow_plans, list_schedule
from jaxsched.integrations.dispatcher.run import Run, Start
from jaxsched.integrations.dispatcher.submission import PlannedOrder, Task, example
from jaxsched.problem import InputError, Problem
from jaxsched.problem.jobs import objective_name
from jaxsched.problem.noise import Noise
from jaxsched.solvers.online import JOB_RULES, RULE_NAMES, method_name, require_online

# These start a task whenever one fits, so with queues they would only fill them.
WITHOUT_QUEUES = "stealing", *JOB_RULES


class Method:
    """The arguments are the `Dispatcher`'s.

    Attributes:
        settings: what is saved of them.
        counts: how many tasks the method has started, and how many the heuristic.
    """

    def __init__(
        self, run: Run, method: str, policy: Any, cv: Any, objective: str, wait: bool
    ) -> None:
        platform = run.platform
        self._name, self._objective = method_name(method), objective_name(objective)
        if policy is not None and self._name not in solvers.POLICY_METHODS:
            raise InputError(f"the method {self._name} takes no policy")
        if run.room.places and self._name in WITHOUT_QUEUES:
            raise InputError(f"the method {self._name} queues no tasks; leave `queue` out")
        Noise(cv=cv).validate_for(example(platform))
        self._policy, is_online = policy, self._name in (*RULE_NAMES, "policy")
        if self._name == "policy" and policy is not None:
            self._policy, is_online = _opened(policy, wait)
        by_device = np.array(cv, float, ndmin=1).take(platform.class_index, mode="clip")
        rule = self._name, self._policy, self._objective, by_device, wait
        self._rule = CompiledRule(*rule) if is_online else None
        self.settings = {"method": self._name, "cv": cv, "objective": self._objective}
        self.settings["own_policy"] = policy is not None
        self.counts: Counter[str] = Counter()

    def accept(self, problem: Problem) -> PlannedOrder | None:
        """A new problem's plan, if the method makes one. It refuses one that it cannot run."""
        if not self._rule:
            plan = solvers.schedule(problem, self._name, self._policy, objective=self._objective)
            return PlannedOrder(plan.device, np.lexsort((problem.depth, plan.finish, plan.start)))
        require_online(self._name, problem)
        if self._policy and self._policy.sizes:
            tasks, devices = self._policy.sizes
            if problem.num_tasks > tasks or problem.num_devices > devices:
                raise InputError(
                    f"this policy takes at most {tasks} tasks on {devices} devices, not "
                    f"{problem.num_tasks} on {problem.num_devices}; a graph policy takes any size"
                )
        return None

    def prepare(self, run: Run) -> None:
        if self._rule:
            self._rule.prepare(run)

    def join(self) -> None:
        if self._rule:
            self._rule.programs.wait()

    def answer(self, run: Run, finished: Task | None) -> list[Start]:
        run.reconsider()
        turns = run.take_turns()
        started = [] if self._rule else follow_plans(run)
        is_settled = not self._rule or self._rule.answer(run, finished, started)
        run.changed, run.released = False, set()
        self.counts[self._name] += len(started)
        # A plan may leave every device idle until a release. Otherwise that would be for good.
        if is_settled and (run.running or (not self._rule and run.next_release < inf)):
            return turns + started
        more = list_schedule(run, self._name, self._objective)
        self.counts["heuristic"] += len(more)
        if self._rule and (more or not is_settled):
            self._rule.lose_track()
        return turns + started + more


def _opened(policy: Any, wait: bool) -> tuple[Any, bool]:
    """A policy or its file in the form that its player takes, and whether it is for Dispatch."""
    if not wait and (packed := PackedPolicy.read(policy)):
        return packed, True
    from jaxsched.agent.policy import Policy, load_policy

    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    policy.require_no_wrappers("the Dispatcher")
    is_online = policy.architecture.mode == "dispatch"
    return PackedPolicy.of(policy) if is_online and not wait else policy, is_online
