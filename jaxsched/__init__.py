"""Learn to schedule task graphs, with PPO in pure JAX.

Names are imported on first use, so that `import jaxsched` starts no backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from jaxsched.agent.architecture import Architecture as Architecture
    from jaxsched.agent.policy import Policy as Policy
    from jaxsched.agent.policy import build as build
    from jaxsched.agent.policy import load_policy as load_policy
    from jaxsched.agent.shortlist import Shortlist as Shortlist
    from jaxsched.env.core import Env as Env
    from jaxsched.env.dynamics.affinity import heft as heft
    from jaxsched.env.noise.params import with_noise as with_noise
    from jaxsched.env.ops import use_ops as use_ops
    from jaxsched.env.params import Params as Params
    from jaxsched.env.params import stack as stack
    from jaxsched.env.params import unpack as unpack
    from jaxsched.env.step import Observation as Observation
    from jaxsched.env.step import Step as Step
    from jaxsched.env.tracing import to_trace as to_trace
    from jaxsched.formats import from_arrays as from_arrays
    from jaxsched.formats import from_jax as from_jax
    from jaxsched.formats import from_networkx as from_networkx
    from jaxsched.formats import load as load
    from jaxsched.formats import save as save
    from jaxsched.formats.schedules.loading import load_schedule as load_schedule
    from jaxsched.formats.schedules.loading import load_trace as load_trace
    from jaxsched.problem import InputError as InputError
    from jaxsched.problem import InputWarning as InputWarning
    from jaxsched.problem import Platform as Platform
    from jaxsched.problem import Problem as Problem
    from jaxsched.problem import Schedule as Schedule
    from jaxsched.problem import Trace as Trace
    from jaxsched.problem import check as check
    from jaxsched.problem import check_trace as check_trace
    from jaxsched.problem import lower_bound as lower_bound
    from jaxsched.problem.noise import Noise as Noise
    from jaxsched.report.outputs import save_schedule as save_schedule
    from jaxsched.report.outputs import save_trace as save_trace
    from jaxsched.solvers import schedule as schedule
    from jaxsched.solvers.decode import to_schedule as to_schedule
    from jaxsched.solvers.evaluation import evaluate as evaluate
    from jaxsched.solvers.online.dispatcher import Dispatcher as Dispatcher
    from jaxsched.training.config import Config as Config
    from jaxsched.training.config_file import load_config as load_config
    from jaxsched.training.recipe import Hyperparameters as Hyperparameters
    from jaxsched.training.recipe import Recipe as Recipe
    from jaxsched.training.run import DivergedError as DivergedError
    from jaxsched.training.run import run_training as run_training
    from jaxsched.training.sweep.run import run_sweep as run_sweep
    from jaxsched.training.sweep.spec import Sweep as Sweep
    from jaxsched.training.sweep.sweep_file import load_sweep as load_sweep
    from jaxsched.training.trainer import Trainer as Trainer
    from jaxsched.workloads.generator import Generator as Generator
    from jaxsched.workloads.generator import Pool as Pool
    from jaxsched.workloads.noisy import Noisy as Noisy
    from jaxsched.workloads.spec import Workload as Workload

_HOMES = {
    "Architecture": "agent.architecture",
    "Policy": "agent.policy",
    "build": "agent.policy",
    "load_policy": "agent.policy",
    "heft": "env.dynamics.affinity",
    "Env": "env.core",
    "with_noise": "env.noise.params",
    "to_trace": "env.tracing",
    "Noise": "env.noise.params",  # which makes it a pytree
    "use_ops": "env.ops",
    "Params": "env.params",
    "stack": "env.params",
    "unpack": "env.params",
    "Shortlist": "agent.shortlist",
    "Observation": "env.step",
    "Step": "env.step",
    "from_arrays": "formats",
    "from_jax": "formats",
    "from_networkx": "formats",
    "load": "formats",
    "save": "formats",
    "load_schedule": "formats.schedule_loading",
    "load_trace": "formats.schedule_loading",
    "InputError": "problem",
    "InputWarning": "problem",
    "Platform": "problem",
    "Problem": "problem",
    "Schedule": "problem",
    "Trace": "problem",
    "check": "problem",
    "check_trace": "problem",
    "lower_bound": "problem",
    "save_schedule": "report.outputs",
    "save_trace": "report.outputs",
    "schedule": "solvers",
    "Dispatcher": "solvers.dispatcher",
    "evaluate": "solvers.evaluation",
    "to_schedule": "solvers.decode",
    "Config": "training.config",
    "load_config": "training.config_file",
    "Recipe": "training.recipe",
    "DivergedError": "training.run",
    "run_training": "training.run",
    "run_sweep": "training.sweep.run",
    "Sweep": "training.sweep.spec",
    "load_sweep": "training.sweep.sweep_file",
    "Hyperparameters": "training.trainer",  # which makes it a pytree
    "Trainer": "training.trainer",
    "Generator": "workloads.generator",
    "Pool": "workloads.generator",
    "Noisy": "workloads.noisy",
    "Workload": "workloads.spec",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxsched' has no attribute {name!r}")
    return getattr(import_module(f"jaxsched.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
