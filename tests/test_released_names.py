"""What the manual has named stays where it was."""

from importlib import import_module
from operator import attrgetter

import pytest

RELEASED = {
    "jaxsched": """
        Architecture Config Dispatcher DivergedError Env Env.fitting Generator Hyperparameters
        InputError InputWarning Noise Noisy Observation Params Platform Policy Pool Pool.of
        Problem Recipe Schedule Shortlist Step Sweep Trace Trainer Workload build check
        check_trace evaluate from_arrays from_jax from_networkx heft load load_config
        load_schedule load_sweep load_trace lower_bound run_sweep run_training save
        save_schedule save_trace schedule stack to_schedule to_trace unpack with_noise
        contended device_curve explain schedule_under_contention
    """,
    "jaxsched.wrappers": """
        AutoReset CustomFeatures CustomReward EpisodeStatistics FlatObservation Shortlist
        TaskOnly TimeLimit Wrapper core_state
    """,
    "jaxsched.adapters": """
        to_gymnasium to_gymnax to_jumanji
    """,
    "jaxsched.formats": """
        FORMATS dumps from_arrays from_jax from_networkx load save
    """,
    "jaxsched.problem": """
        Attempt InputError InputWarning Outage Platform Problem Schedule Slowdown Trace check
        check_trace lower_bound
    """,
    "jaxsched.runtime": """
        Buffer Program Run Runtime TaskError execute measure neighbourhood one_to_one
    """,
    "jaxsched.runtime.iterative": """
        Anderson FixedPoint Method Workers coupling_density iterate unroll
    """,
}


@pytest.mark.parametrize("path", RELEASED)
def test_released_names_import(path):
    module = import_module(path)
    for name in RELEASED[path].split():
        assert attrgetter(name)(module) is not None
        assert name.partition(".")[0] in module.__all__
