"""Varied copies of given problems."""

import jax
import numpy as np
import pytest

from jaxsched import Config, Env, InputError, Pool
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.task import Task
from jaxsched.training.run.validation import Validator
from tests.reference import heft_paper


def test_validation_is_on_copies_with_the_same_edges_and_lognormal_factors():
    config, problem = Config(jitter=0.4, validation_graphs=300), heft_paper()
    copies, hefts = Validator(Task(config, GraphFiles([problem]))).graphs
    copies = jax.device_get(copies)
    of_tasks = np.log(copies.times * copies.scale[:, None, None] / problem.times)
    np.testing.assert_allclose(of_tasks, of_tasks[..., :1].repeat(3, axis=2), atol=1e-5)
    given = np.zeros((10, 10))
    given[problem.source, problem.target] = problem.data
    first = Pool.of([problem], Env.fitting([problem])).problems
    unit = (first.data * first.scale / given[first.source, first.target]).mean()
    of_edges = np.log(
        copies.data * copies.scale[:, None] / given[copies.source, copies.target] / unit
    )
    for logs in (of_tasks[..., 0], of_edges):
        assert logs.mean() == pytest.approx(0, abs=0.03)
        assert logs.std(axis=0).mean() == pytest.approx(0.4, abs=0.03)
    assert len(set(hefts)) > 290


def test_jitter_is_refused_where_it_would_do_nothing_or_drop_a_field():
    released = heft_paper().replace(release=[1] + [0] * 8 + [5])
    for files in (GraphFiles(), GraphFiles([released])):
        with pytest.raises(
            InputError, match="jitter is for given graphs without resources or jobs"
        ):
            Task(Config(jitter=0.3), files)
    with pytest.raises(InputError, match="jitter is -1"):
        Config(jitter=-1.0)
