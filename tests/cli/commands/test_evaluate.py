import json
import shutil
from pathlib import Path

import pytest

from jaxsched.cli.options.noise import NoiseOptions
from jaxsched.solvers.online import SHIPPED_DISPATCH_POLICIES

NOISY = "--noise", "cpu:0.2,GPU:0.4", "--draws", 64, "--max-failures", 4


def test_without_noise_plans_are_compared(cli, tiny):
    outcome = cli("evaluate", tiny, "--methods", "HEFT, cpop", "--json")
    methods = json.loads(outcome.out)["methods"]
    assert (outcome.status, methods["heft"]["mean_makespan"]) == (0, 7)
    assert methods["heft"]["against"]["cpop"]["losses"] == 0


def test_a_table_a_plot_and_traces_that_check(cli, tiny):
    outputs = "--out", "all.json", "--out", "all.svg", "--trace", "run.json"
    outcome = cli("evaluate", tiny, "--methods", "heft,dmdas", *NOISY, "--failures", 2, *outputs)
    assert outcome.status == 0 and "95th percentile" in outcome.out and "paired" in outcome.out
    assert json.loads(Path("all.json").read_text())["methods"]["heft"]["mean_makespan"] > 7
    assert "dmdas" in Path("all.svg").read_text()
    assert cli("check", tiny, "run-dmdas.json").status == 0


@pytest.mark.slow
def test_policies_meet_head_to_head_and_by_training_seeds(cli, tiny):
    for name in ("a1", "a2", "b1", "b2"):
        Path(name).mkdir()
        shutil.copy(SHIPPED_DISPATCH_POLICIES["makespan"], Path(name, "policy.safetensors"))
    policies = "--policy", "a*", "--policy", "b1+b2"
    methods = json.loads(
        cli("evaluate", tiny, "--methods", "policy", *policies, *NOISY, "--json").out
    )["methods"]
    assert [figures["training_seeds"] for figures in methods.values()] == [2, 2]
    duel = methods["policy:a*"]["against"]["policy:b1+b2"]
    assert (duel["test"], duel["ties"], duel["p_value"]) == ("welch", 64, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--methods heft,dmdaz", "did you mean 'dmdas'"),
        ("--methods heft,heft", "listed twice"),
        ("--methods heft --policy run", "no method uses --policy"),
        ("--methods policy:nowhere", "nowhere"),
        ("--methods optimal --noise 0.3", "needs exponential times"),
        ("--methods optimal --noise exponential", "communication"),
        ("--noise much", "--noise much: give a number"),
        ("--noise tpu:0.3", "tiny.json: --noise: there is no class 'tpu'"),
        ("--noise nan", "cv is nan"),
        ("--noise 0.3 --draws 0", "draws is 0"),
        ("--straggler 5 --straggler-device gpu9", "did you mean 'gpu0'"),
        ("--straggler-device gpu0", "need --straggler"),
        ("--permanent 0.5", "need --failures"),
        ("--out tiny.json", "would overwrite"),
        ("--out a.pdf", "must end in"),
        ("--trace a.svg", "--trace needs noise"),
    ],
)
def test_bad_input_is_named(cli, tiny, words, message):
    outcome = cli("evaluate", tiny, *words.split())
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


@pytest.mark.parametrize(("mean", "words"), [(1.0, "1 failure a run"), (1.5, "1.5 failures a run")])
def test_the_title_counts_failures(mean, words):
    assert NoiseOptions(failures=mean).describe() == words
