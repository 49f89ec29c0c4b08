import json
import subprocess
import sys
from collections import Counter
from copy import deepcopy
from pathlib import Path

import pytest

import jaxsched
from jaxsched import InputError, plan_pipeline, profile_layers, torch_pipeline

torch = pytest.importorskip("torch")
nn = torch.nn


def spec(devices, parameters=(0,) * 10):
    times = [1, 3, 1, 1, 3, 2, 1, 3, 1, 5]
    layers = [
        {"forward": t, "backward": t, "weight": t / 2, "activations": 1, "parameters": size}
        for t, size in zip(times, parameters, strict=False)
    ]
    return {"microbatches": 6, "transfer": 0.1, "devices": devices, "layers": layers}


@pytest.mark.slow
def test_plans_on_gloo_ranks_give_the_gradients_of_a_single_process(tmp_path):
    sizes = [2**i for i in (9, 4, 8, 3, 7, 2, 6, 1, 5, 0)]
    # Only one placement fits these, and it puts every layer in a stage of its own.
    alternating = [{"memory": sum(sizes[::2]) * 10 + 9}, {"memory": sum(sizes[1::2]) * 10 + 9}]
    plans = {
        "known": plan_pipeline(spec([{}] * 4), iterations=0),
        "searched": plan_pipeline(spec([{"memory": 12}] * 3 + [{"speed": 0.5}]), iterations=200),
        "loop": plan_pipeline(spec([{}] * 3), iterations=100, loop=True),
        "alternating": plan_pipeline(spec(alternating, [10 * s for s in sizes]), iterations=20),
        "idle": plan_pipeline(spec([{}, {"memory": 0.5}, {}, {}]), iterations=20),
    }
    held = {name: Counter(stage.device for stage in plan.stages) for name, plan in plans.items()}
    assert len(set(held["searched"].values())) > 1 and held["alternating"] == {0: 5, 1: 5}
    assert held["idle"].keys() == {0, 2, 3}
    for name, plan in plans.items():
        jaxsched.save_pipeline_plan(plan, tmp_path / f"{name}.json")
    command = [sys.executable, Path(__file__).with_name("gloo_ranks.py"), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    for name in plans:
        own = [report for report in reports if report["plan"] == name]
        errors = [error for report in own for error in report["errors"]]
        assert len(errors) == 11 and max(errors) < 1e-12, name
        assert [report["loss"] for report in own if report["loss"]] == [pytest.approx(1)], name
        assert sorted(key for report in own for key in report["saved"]) == sorted(own[0]["keys"])
        refusals = [report["refusals"] for report in own if any(report["refusals"])]
        assert len(refusals) == len(held[name]) and all(map(all, refusals)), name
        uneven, smaller, _, no_target = map(" ".join, zip(*refusals, strict=True))
        assert "8 rows of the inputs cannot be split into the plan's 6 equal" in uneven
        assert "inputs is [6, 3], but was [12, 3]" in smaller and "target must be" in no_target


def test_profiling_counts_bytes_and_leaves_the_model_as_it_was():
    layers = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.BatchNorm1d(16), nn.ReLU(inplace=True))
    before = deepcopy(layers.state_dict())
    devices = [{"memory": "1 MB"}, {"speed": 0.5}]
    found = profile_layers(layers, torch.rand(5, 8), microbatches=4, devices=devices, repeats=1)
    linear, tanh, norm, relu = found["layers"]
    assert found["devices"] == [{"memory": 1e6}, {"speed": 0.5}]
    output = 5 * 16 * 4
    assert (linear["activations"], linear["parameters"]) == (2 * output, 4 * (8 * 16 + 16) * 4)
    assert (tanh["activations"], tanh["kept"], tanh["parameters"]) == (output, output, 0)
    assert norm["parameters"] == 4 * 32 * 4 + 32 * 4 + 8 and relu["activations"] == 0
    assert linear["backward"] == tanh["weight"] == 0 < min(linear["weight"], tanh["backward"])
    assert all(map(torch.equal, before.values(), layers.state_dict().values()))
    assert all(weight.grad is None for weight in layers.parameters())
    assert plan_pipeline(json.loads(json.dumps(found)), iterations=5).outcome.fits


def test_the_loss_counts_as_a_part_of_the_last_layer():
    def held(**loss):
        found = profile_layers(
            [nn.Linear(2, 3)], torch.rand(1, 2), microbatches=1, devices=1, **loss
        )
        return found["layers"][0]["activations"]

    assert held(loss=lambda y: y.exp().sum()) == held() + 3 * 4
    with pytest.raises(InputError, match=r"loss=lambda output: loss_fn\(output, target\)"):
        held(loss=nn.MSELoss())


@pytest.mark.parametrize(
    ("layers", "inputs", "count", "message"),
    [
        ([torch.tanh], torch.ones(1), 1, "layer 0 is a builtin_function_or_method"),
        ([nn.Tanh()], {"x": 1}, 1, "layer 0 gets other things than tensors"),
        ([nn.Tanh()], torch.ones(1), 0, "microbatches is 0"),
    ],
)
def test_profiling_refuses_by_name(layers, inputs, count, message):
    with pytest.raises(InputError, match=message):
        profile_layers(layers, inputs, microbatches=count, devices=2)


def test_a_plan_that_is_not_for_this_model_or_these_ranks_is_refused(monkeypatch, tmp_path):
    plan, layer = plan_pipeline(spec([{}, {}], [0, 0]), iterations=0), nn.Linear(2, 2)
    with pytest.raises(InputError, match="init_process_group"):
        torch_pipeline([layer, nn.Tanh()], plan, nn.MSELoss())
    with pytest.raises(InputError, match=r"plan\.csv: the table does not say where to cut"):
        torch_pipeline([layer, nn.Tanh()], tmp_path / "plan.csv", nn.MSELoss())
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda _: 0)
    for ranks, layers, message in (
        (3, [layer, nn.Tanh()], "stages for 2 ranks, not 3"),
        (2, [layer], "for 2 layers, not 1"),
        (2, [layer, layer], "layers 0 and 1 share the weight 'weight'"),
    ):
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda _, size=ranks: size)
        with pytest.raises(InputError, match=message):
            torch_pipeline(layers, plan, nn.MSELoss())
