"""Settings too large for the memory are refused before anything is compiled or replaced."""

from pathlib import Path

import pytest

from jaxsched import Config
from jaxsched.training.run.folder import RunFolder
from jaxsched.training.run.single import memory

SMALL = "workloads: [{tasks: 100, devices: 8}]\n"


@pytest.fixture(autouse=True)
def sixteen_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "device_bytes", lambda _: 16e9)


@pytest.mark.parametrize(
    "setting",
    [
        "recipe.graphs=100000000",
        "recipe.graphs=20000",
        "recipe.epochs=100000000",
        "validation_graphs=1000000000",
        "fixed_graphs=1000000000",
        "policy.width=1000000",
        "workloads.tasks=200000",
    ],
)
def test_train_names_the_setting_and_keeps_the_old_run(cli, setting):
    Path("small.yaml").write_text(SMALL)
    old = RunFolder("run")
    old.write(Config())
    Path(old.policy).write_text("weights")
    status, _, err = cli("train", "small.yaml", "--out", "run", "--overwrite", "--set", setting)
    name, value = setting.split("=")
    assert status == 2 and f"there is 16 GB; lower {name} (now {int(value):,})" in err
    assert (old.stored_config(), Path(old.policy).read_text()) == (Config(), "weights")


@pytest.mark.parametrize("axis", ["recipe.episodes", "fixed_graphs"])
def test_sweep_names_the_setting_and_writes_no_trial(cli, axis):
    section = {"axes": {axis: [10**9]}, "memory_gb": 10**6}
    Path("s.yaml").write_text(f"{SMALL}sweep: {section}")
    status, _, err = cli("sweep", "s.yaml", "--out", "sweep")
    assert status == 2 and f"lower {axis} (now 1,000,000,000)" in err
    assert not Path("sweep/sweep.yaml").exists()
