"""What the commands that schedule share."""

from dataclasses import replace

from jaxsched import solvers
from jaxsched.cli.backend import prepare_backend
from jaxsched.cli.options.network import NetworkOptions
from jaxsched.cli.output.messages import say
from jaxsched.solvers.what_if.solver import Solver


def prepared(solver: Solver, own: NetworkOptions) -> Solver:
    """The policy is loaded once for all problems, and JAX only if the method needs it."""
    method = solvers.choose_method(solver.method, solver.policy)
    if method in solvers.COMPILED_METHODS:
        prepare_backend()
    if method in solvers.POLICY_METHODS:
        return replace(solver, policy=own.load(solver.policy))
    if solver.policy and solver.policy != solvers.NO_POLICY:
        say(f"warning: the method {method} does not use --policy")
    return solver
