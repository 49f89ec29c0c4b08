"""Numbers that must not drift, as commit 6abdb1a gave them. Saved policies and seeds rely on them.

The files hold weighted means, so that they stay small and still notice values that swap places.
"""

import json
from pathlib import Path

import jax
import numpy as np

from jaxsched.agent.features import columns

FIELDS = "pairs", "context", "estimates"
DRAWN = "num_tasks", "times", "source", "target", "data", "device_class", "order", "lower_bound"


def stored(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def weighted_means(values):
    """One for each entry of the first axis."""
    rows = np.asarray(values, float).reshape(len(values), -1)
    return np.average(rows, axis=1, weights=1 + np.arange(rows.shape[1]) % 7)


def feature_means(options, case):
    """For each named column, a mean for each episode."""
    in_order = [name.split(".") for name in stored(case)]
    names = [[name for own, name in in_order if own == field] for field in FIELDS]
    names[0] = columns.SETS["plan" if case == "plan" else "dispatch"]["basic"]
    return {
        f"{field}.{name}": weighted_means(column)
        for field, own in zip(FIELDS, names, strict=True)
        for name, column in zip(own, np.moveaxis(getattr(options, field), -1, 0), strict=True)
    }


def assert_same_features(options, case):
    found, wanted = feature_means(options, case), stored(case)
    assert list(found) == list(wanted)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=2e-4, atol=2e-6, err_msg=name)


def draw_means(batch, count):
    """For some fields of `Params`, a mean for each of the first problems."""
    fields = {name: getattr(batch, name)[:count] for name in DRAWN}
    return {name: weighted_means(np.where(a < np.inf, a, -1)) for name, a in fields.items()}
