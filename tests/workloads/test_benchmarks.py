"""Nothing changes under a benchmark's name. If a pin fails, undo the change or add a version."""

import hashlib
import json
import shutil
from dataclasses import fields

import jax
import numpy as np
import pytest
import yaml

import jaxsched
from jaxsched import InputError, Noise, Workload
from jaxsched.env.packing import pack_on_host
from jaxsched.workloads.benchmarks.benchmark import FOLDER
from jaxsched.workloads.benchmarks.references import read_problems
from tests import golden

PINS = golden.stored("benchmarks")
NAMES = jaxsched.benchmark_names()
INCLUDED = [name for name in NAMES if not jaxsched.make(name).is_public]
# Listed by name, so that a new setting leaves the digests as they are.
SETTINGS = {
    "workload": """family tasks devices classes heterogeneity slowdown communication depth degree
        weight sequence chunk layers heads hidden jobs load resources capacity needs keeps""",
    "noise": """cv exponential stragglers straggler_factor straggler_onset straggler_device
        failures repair_time permanent spread""",
    "env": """max_tasks max_devices max_edges mode dense_reward normalize_reward max_gaps transfers
        max_failures max_resources max_keeps arrivals objective""",
}


def digest(benchmark):
    """Of its settings and its reference values, which hold the checksums of its test problems."""
    parts = {"workload": benchmark.workload, "noise": benchmark.noise, "env": benchmark.env()}
    values = [
        part and [getattr(part, name) for name in SETTINGS[kind].split()]
        for kind, part in parts.items()
    ]
    values += [benchmark.queue] * (benchmark.queue > 0)
    text = json.dumps([values, benchmark.online, benchmark.reading, benchmark.references])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def drawn_means(source):
    """Of what one key draws. Ranks and bounds are left out: they follow, and compile slowly."""

    def draw(key):
        params = source(key)
        arrays = [
            params.times * params.scale,
            params.source,
            params.target,
            params.data,
            params.device_class,
        ]
        if params.resources:
            arrays += [params.resources.needs, params.resources.capacity, params.resources.sizes]
        return arrays + ([params.jobs.release] if params.jobs else [])

    arrays = jax.device_get(jax.jit(draw)(jax.random.key(7)))
    return [golden.weighted_means([np.where(a < np.inf, a, 0)]).item() for a in arrays]


def assert_has_its_reference_values(problem, known, objective):
    heft = jaxsched.schedule(problem, "heft").cost(objective)
    assert heft == pytest.approx(known.heft, rel=1e-8), known.file
    assert jaxsched.lower_bound(problem, objective) <= known.best_known * (1 + 1e-8), known.file


def test_settings_test_problems_and_reference_values_are_pinned():
    assert {name: digest(jaxsched.make(name)) for name in NAMES} == PINS["digests"]
    for name in NAMES:
        for known in jaxsched.make(name).references:
            assert 0 < known.lower_bound <= known.best_known <= known.heft, known


def test_the_catalogue_leaves_no_setting_to_a_default():
    catalogue = yaml.safe_load((FOLDER / "catalogue.yaml").read_bytes())
    noises = [entry["noise"] for entry in catalogue["benchmarks"].values() if "noise" in entry]
    for kind, entries in ((Workload, catalogue["workloads"].values()), (Noise, noises)):
        for entry in entries:
            assert entry.keys() == {field.name for field in fields(kind)}
    pinned = {jaxsched.make(name).workload for name in PINS["draws"]}
    assert {jaxsched.make(name).workload for name in NAMES} == pinned


@pytest.mark.parametrize("name", PINS["draws"])
def test_a_key_draws_the_training_problem_that_it_always_drew(name):
    np.testing.assert_allclose(drawn_means(jaxsched.make(name).source), PINS["draws"][name], 1e-5)


def test_jaxs_settings_do_not_change_what_a_key_draws():
    with jax.threefry_partitionable(False), jax.default_prng_impl("rbg"), jax.enable_x64(True):
        found = drawn_means(jaxsched.make("resources-v1").source)
    np.testing.assert_allclose(found, PINS["draws"]["resources-v1"], 1e-5)


@pytest.mark.parametrize("name", INCLUDED)
def test_test_problems_fit_the_environment_and_have_their_reference_values(name):
    benchmark = jaxsched.make(name)
    for problem, known in zip(benchmark.problems, benchmark.references, strict=True):
        assert_has_its_reference_values(problem, known, benchmark.objective)
        pack_on_host(problem, benchmark.env().sizes)


@pytest.mark.parametrize("name", sorted({*NAMES} - {*INCLUDED}))
def test_a_public_sets_first_problem_has_its_reference_values(name, shared):
    benchmark = jaxsched.make(name)
    [problem] = read_problems(benchmark.references[:1], shared / "instances", benchmark.reading)
    assert_has_its_reference_values(problem, benchmark.references[0], benchmark.objective)


def test_files_are_found_in_any_layout_and_verified(tmp_path):
    known = jaxsched.make("mixed50-v1").references[:1]
    with pytest.raises(InputError, match=r"no file m00\.json\.gz"):
        read_problems(known, tmp_path, {})
    shutil.copy(FOLDER / "problems/mixed300/m00.json.gz", tmp_path)
    with pytest.raises(InputError, match=f"its checksum is .*, not {known[0].checksum}"):
        read_problems(known, tmp_path, {})
    (deep := tmp_path / "some/where").mkdir(parents=True)
    text = jaxsched.formats.dumps(jaxsched.load(FOLDER / "problems" / known[0].file))
    (deep / "m00.json.gz").write_text(text, newline="\r\n")
    assert read_problems(known, tmp_path, {})[0].num_tasks == 50


def test_the_environment_takes_a_learners_options_only():
    assert jaxsched.make("mixed50-v1").env(mode="plan", dense_reward=True).mode == "plan"
    noisy = jaxsched.make("noise-v1")
    assert jax.eval_shape(noisy.source, jax.random.key(0)).noise is not None
    assert jaxsched.Config(**noisy.settings).noise == noisy.noise
    for option in ({"mode": "plan"}, {"transfers": "either"}, {"objective": "mean-completion"}):
        with pytest.raises(InputError, match=f"noise-v1 fixes {next(iter(option))} to "):
            noisy.env(**option)
