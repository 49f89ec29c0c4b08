import csv
import json
from pathlib import Path

import pytest

from jaxsched.formats.pipeline import read_pipeline

EXAMPLE = Path(__file__).parents[3] / "examples/pipeline_spec.yaml"
LAYER = {"forward": 1, "backward": 2, "weight": 1, "activations": 4, "kept": 1, "parameters": 10}
SPEC = {
    "format": "jaxsched-pipeline/1",
    "microbatches": 2,
    "transfer": 0.5,
    "devices": [{"speed": 1, "memory": 18}] * 2,
    "layers": [LAYER] * 2,
}


def written(**changes):
    Path("spec.json").write_text(json.dumps(SPEC | changes))
    return "spec.json"


def test_the_summary_has_the_plan_beside_the_known_schedules(cli):
    """By hand: 1F1B's gradients leave at 5.5 and 9.5, and ZB-H1's at 4.5 and 7.5."""
    status, out, err = cli("pipeline", written(), "--iterations", 0)
    assert (status, err) == (0, "")
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "spec.json: 2 layers, 2 devices, 2 microbatches",
        "makespan bubble peak memory",
        "this plan 11 27.3% 18 2 stages",
        "1F1B 13 38.5% 18 18.2% longer",
        "zero-bubble (ZB-H1) 11 27.3% 18 0.0% longer",
        "",
        "device busy peak memory of layers of its stages",
        "0 73% 18 18 0",
        "1 73% 15 18 1",
    ]
    tight = written(devices=[{"memory": 14}] * 2)
    assert cli("pipeline", tight, "--seconds", 0).out.count("does not fit") == 2


def test_the_outputs_hold_the_same_plan(cli):
    names = "plan.csv", "plan.json", "plan.svg", "plan.trace.json"
    outs = [word for name in names for word in ("--out", name)]
    status, out, _ = cli("pipeline", written(), "--json", "--iterations", 0, *outs)
    answer = json.loads(out)
    assert status == 0 and answer == json.loads(Path("plan.json").read_text())
    assert answer["stages"] == [{"layers": 1, "device": 0}, {"layers": 1, "device": 1}]
    assert answer["order"][0] == ["0F0", "0F1", "0I0", "0W0", "0I1", "0W1"]
    assert list(csv.reader(Path("plan.csv").read_text().splitlines())) == answer["order"]
    chart = Path("plan.svg").read_text()
    # Four bars and the legend's patch.
    assert [chart.count(f"fill: {c}") for c in ("#8fb8de", "#9ccfa5", "#e6d38a")] == [5] * 3
    assert "W: weight gradient" in chart and "1I1" in Path("plan.trace.json").read_text()


def test_the_table_has_no_empty_row_and_says_so(cli):
    spec = written(devices=[{}, {"memory": 1}, {}])
    status, out, err = cli("pipeline", spec, "--json", "--iterations", 20, "--out", "plan.csv")
    assert status == 0 and "the rows are those of: 0, 2" in err
    assert json.loads(out)["order"][1] == [] and len(Path("plan.csv").read_text().split()) == 2


def test_units_yaml_and_windows_files_are_read(cli):
    example = read_pipeline(EXAMPLE)
    assert example.layers[0] == pytest.approx((0.0005, 0, 0.001, 1e8, 1e8, 4e9))
    assert example.devices[2] == (0.6, 40e9) and example.transfer == pytest.approx(0.0004)
    text = json.dumps(SPEC, indent="\t").replace("forward", "Forward").replace("\n", "\r\n")
    Path("windows.json").write_text(text, "utf-8-sig")
    assert read_pipeline("windows.json").layers == ((1, 2, 1, 4, 1, 10),) * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "jaxsched/1"}, "the format is 'jaxsched/1'"),
        ({"micro_batches": 2}, "micro_batches is an unknown key; did you mean 'microbatches'?"),
        ({"layers": [LAYER | {"params": 1}]}, "layers[0].params is an unknown key"),
        ({"devices": [{"mem": 1}]}, "devices[0].mem is an unknown key"),
        ({"layers": [{"forward": 1, "backward": 2}]}, "layers[0]: 'weight' is missing"),
        ({"layers": [LAYER | {"kept": 5}]}, "layers[0].kept is 5, but it is a part of"),
        ({"layers": [LAYER | {"forward": -1}]}, "layers[0].forward is -1"),
        ({"layers": [dict.fromkeys(LAYER, 0)]}, "the layers take no time"),
        ({"layers": [LAYER | {"forward": 1e308}]}, "the times add up to more than"),
        ({"layers": [LAYER] * 2001}, "2,001 layers are over the limit"),
        ({"layers": []}, "there are no layers"),
        ({"devices": 2}, "devices is 2; it must be a list"),
        ({"devices": [{"speed": 0}]}, "devices[0].speed is 0"),
        ({"devices": [{"memory": "80 ms"}]}, "a unit of time, not of data"),
        ({"devices": [{"memory": 27}]}, "'device 0' must hold 28 of memory and has 27"),
        ({"microbatches": 1.5}, "microbatches is 1.5"),
        ({"microbatches": 10**9}, "6,000,000,000 steps, which are over the limit"),
        ({"transfer": "1 ms"}, "layers[0].forward is 1, but transfer is '1 ms'"),
        ({"devices": [{"memory": "1 GB"}]}, "activations is 4, but devices[0].memory is '1 GB'"),
        ({"layers": [LAYER | {"activations": "4 GB"}]}, "give all amounts of memory a unit"),
    ],
)
def test_a_faulty_spec_is_refused_with_the_place_and_the_cause(cli, changes, message):
    status, out, err = cli("pipeline", written(**changes), "--out", "plan.csv")
    assert (status, out) == (2, "") and not Path("plan.csv").exists()
    assert err.startswith("error: spec.json: ") and message in err


def test_bare_bytes_may_stand_beside_a_unit():
    layer = LAYER | {"activations": 9e8, "kept": 4e8, "parameters": 0}
    read = read_pipeline(SPEC | {"devices": [{"memory": "1 GB"}], "layers": [layer]})
    assert (read.devices[0].memory, read.layers[0].activations) == (1e9, 9e8)


def test_zero_and_no_limit_need_no_unit():
    layer = LAYER | {"activations": "4 GB", "kept": 0, "parameters": "1 GB"}
    spec = SPEC | {"layers": [layer], "devices": [{"memory": float("inf")}, {"memory": "8 GB"}]}
    assert read_pipeline(spec).layers[0][3:] == (4e9, 0, 1e9)


def test_the_command_for_graphs_points_to_this_one(cli):
    Path("spec.yaml").write_text("microbatches: 2\ndevices: [{}]\nlayers:\n- backward: 1\n")
    for spec in (written(), "spec.yaml"):
        status, _, err = cli("schedule", spec)
        assert status == 2 and "plan it with `jaxsched pipeline`" in err


def test_the_spec_is_never_overwritten(cli):
    assert "would overwrite" in cli("pipeline", written(), "--out", "spec.json").err
