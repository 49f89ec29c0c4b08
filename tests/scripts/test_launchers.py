"""The TPU launcher and the Slurm script, against stand-ins for those tools."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from tpu import parse
from tpu_launcher.checks import has_several_hosts, target_of

from tests.object_store import object_store
from tests.scripts import fake_gcloud
from tests.scripts.fake_gcloud import program

SCRIPTS = Path(__file__).parents[2] / "scripts"
ODD = "init=a b'$(touch x);\"c"
WORDS = "tpu --zone z --accelerator v5litepod-16 --version v --out gs://bucket/run --poll 0.01"
TRAIN = "my config.yaml", "--set", ODD

pytestmark = pytest.mark.skipif(not shutil.which("flock"), reason="the workers run Linux")


@pytest.fixture
def start(tmp_path):
    """The stand-ins come first on the PATH, of the launcher and of the workers."""
    command = shlex.join([sys.executable, "-S", fake_gcloud.__file__])
    program(tmp_path / "bin/gcloud", f'#!/bin/sh\nexec {command} "$@"')
    program(tmp_path / "bin/ssh-add", '#!/bin/sh\ncat "$CLOUD/agent"')
    program(tmp_path / "bin/ssh-keygen", '#!/bin/sh\ncat "$2"')
    program(tmp_path / ".ssh/google_compute_engine", "3072 SHA256:ours me (RSA)")
    (tmp_path / "agent").write_text("256 SHA256:other me (ED25519)\n3072 SHA256:ours me (RSA)")
    (tmp_path / "my config.yaml").write_text("seed: 3")

    def start(fates, *words, job=TRAIN, check=False):
        (tmp_path / "fates").write_text(fates)
        (tmp_path / "calls").write_text("")
        variables = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
        variables |= {"CLOUD": str(tmp_path), "HOME": str(tmp_path)}
        own = [*WORDS.split(), *words, *["--skip-check"] * (not check)]
        return subprocess.Popen(
            [sys.executable, SCRIPTS / "tpu.py", *own, "--", *job],
            cwd=tmp_path,
            env=variables | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    yield start
    fake_gcloud.Cloud(tmp_path).power_off()


@pytest.fixture
def launch(start, tmp_path):
    def launch(*words, **options):
        process = start(*words, **options)
        out, err = process.communicate()
        assert "tpu_launcher" not in err and "fake_gcloud" not in err, err  # as in a traceback
        calls = (tmp_path / "calls").read_text().split()
        result = subprocess.CompletedProcess((), process.returncode, out, err)
        return result, [call for call in calls if call not in ("list", "ssh")]

    return launch


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


@pytest.mark.parametrize("how", ["--on-demand", pytest.param("--queued", marks=pytest.mark.slow)])
def test_a_preempted_tpu_is_created_again_and_resumes(launch, tmp_path, how):
    (tmp_path / "full").touch()
    result, calls = launch("143 preempt 0", "--create-flag=--network=mine", how)
    assert (result.returncode, result.stdout) == (0, "gs://bucket/run/policy.safetensors\n")
    assert calls == ["create", "create", "scp", "scp", "delete", "create", "scp", "delete"]
    assert not list(tmp_path.glob("*.json"))
    for worker in "01":
        assert (tmp_path / f"words-{worker}").read_text().splitlines() == [
            *("-m", "jaxsched", "train", *TRAIN),
            *("--out", "gs://bucket/run", "--resume", "--distributed", "seed: 3"),
        ]
    assert f"jax=={version('jax')}" in (tmp_path / "constraints.txt").read_text().split()
    asked = (tmp_path / "uv-words").read_text()
    assert "--python {}.{} ".format(*sys.version_info) in asked and "--constraint" in asked


@pytest.mark.slow
@pytest.mark.parametrize(("fates", "starts"), [("2 0", 1), ("1 1 1 0", 3)])
def test_a_failing_run_is_given_up_and_its_tpu_deleted(launch, fates, starts):
    result, calls = launch(fates)
    assert result.returncode == 1 and f"ending with {fates[0]}" in result.stderr
    assert calls == ["create", *["scp"] * starts, "delete"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message", "expected"),
    [
        ("no-agent", "run `ssh-add ~/.ssh/google_compute_engine`", "create scp delete"),
        ("no-package", "could not be installed", "create scp delete"),
        ("no-right", "needs tpu.nodes.delete", "create scp delete"),
        ("firewall", "SSH to it fails", "create delete"),
        ("bad-type", "gcloud refuses an argument", "create"),
    ],
)
def test_a_lasting_fault_is_named_at_once_and_leaves_no_vm(
    launch, tmp_path, fault, message, expected
):
    (tmp_path / fault).touch()
    result, calls = launch("0", "--max-hours", "1")
    assert (result.returncode, calls) == (1, expected.split()) and message in result.stderr
    assert (tmp_path / "calls").read_text().count("ssh") <= 4
    assert not (tmp_path / "node.json").exists()


def test_a_key_that_the_agent_lacks_is_found_before_anything_is_created(launch, tmp_path):
    (tmp_path / "agent").write_text("256 SHA256:other me (ED25519)")
    result, _ = launch("0")
    assert result.returncode == 2 and "run `ssh-add ~/.ssh/" in result.stderr
    assert not (tmp_path / "calls").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["--on-demand", "--queued"])
def test_the_vm_deletes_itself_at_max_hours_with_the_launcher_gone(start, tmp_path, how):
    launcher = start("hang", "--max-hours", "0.002", how)
    wait_for((tmp_path / "node.json").exists)
    deadline = int(json.loads((tmp_path / "node.json").read_text())["labels"]["jaxsched-deadline"])
    launcher.kill()
    launcher.wait()
    wait_for(lambda: not list(tmp_path.glob("*.json")))
    assert time.time() >= deadline and "delete" not in (tmp_path / "calls").read_text()


@pytest.mark.slow
def test_a_running_vm_keeps_its_job_and_its_deadline(start, launch, tmp_path):
    first = start("hang")
    wait_for((tmp_path / "worker-1/job").exists)
    first.kill()
    first.wait()
    result, calls = launch("0", job=["sweep", "my config.yaml"])
    assert (result.returncode, calls) == (1, []) and "is running another job" in result.stderr
    result, calls = launch("0", "--env", "RATE=2")
    assert (result.returncode, calls) == (1, []) and "one with other inputs" in result.stderr
    result, calls = launch("0", "--max-hours", "1")
    assert (result.returncode, calls) == (1, []) and "without --max-hours" in result.stderr


@pytest.mark.slow
def test_your_own_script_gets_its_files_and_variables(launch, tmp_path):
    program(tmp_path / "lab/helper.py", "NAME = 'helped'")
    script = "import helper, os, sys; print(helper.NAME, open(sys.argv[1][7:]).read(), *map(os.getenv, sys.argv[2:]))"  # noqa: E501
    program(tmp_path / "lab/go.py", script)
    job = "lab/go.py", f"--data={tmp_path}/my config.yaml", "JAXSCHED_OUT", "ODD"
    words = "--send", "lab", "--env", f"ODD={ODD}", "--install", "rlax"
    result, calls = launch("real", *words, job=job, check=True)
    assert result.stdout == f"helped seed: 3 gs://bucket/run {ODD}\n" * 2, result.stderr
    assert calls == ["create", "scp", "delete"] and "] rlax" in (tmp_path / "uv-words").read_text()
    result, calls = launch("real 0", job=job)  # without its helper
    assert (result.returncode, calls) == (1, ["create", "scp", "delete"])
    assert "No module named 'helper'" in result.stderr


@pytest.mark.slow
def test_the_benchmark_runs_from_what_is_sent_and_a_failed_one_is_not_tried_again(launch, tmp_path):
    result, _ = launch("0", job=["bench"])
    assert result.returncode == 2 and "the benchmark runs on one host" in result.stderr
    one_host = "--accelerator", "v5litepod-4", "--env", "JAX_PLATFORMS=cpu"
    result, calls = launch("real 0", *one_host, job=["bench"], check=True)
    assert (result.returncode, calls) == (1, ["create", "scp", "delete"])
    assert "JAX finds no accelerator here" in result.stderr
    result, calls = launch("1 0", *one_host, job=["bench", "--repeats", "2"])
    assert (result.returncode, result.stdout) == (1, "ending with 1\n" * 2)  # its table so far
    words = (tmp_path / "words-0").read_text().split()
    assert words == ["../jaxsched/scripts/bench.py", "--accelerator", "--repeats", "2"]


@pytest.mark.slow
def test_a_vm_that_stays_runs_a_finished_job_again(launch, tmp_path):
    program(
        tmp_path / "go.py", "print(open('../runs', 'a').tell()); open('../runs', 'a').write('x')"
    )
    outputs = [launch("real", "--keep", "--env", "job=a", job=["go.py"])[0].stdout for _ in "01"]
    assert outputs == ["0\n0\n", "1\n1\n"]


@pytest.mark.slow
@pytest.mark.parametrize(("fates", "status", "starts"), [("litter", 0, 1), ("vanish " * 4, 1, 3)])
def test_a_job_that_ends_untidily_does_not_keep_its_vm(launch, fates, status, starts):
    result, calls = launch(fates)
    assert (result.returncode, calls) == (status, ["create", *["scp"] * starts, "delete"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out=runs/a", "--out cannot follow --"),
        ("--ray local", "--ray cannot follow --"),
        ("--plot curves.svg", "--plot must begin with gs://"),
        ("--log wandb", "add --env WANDB_API_KEY"),
    ],
)
def test_what_would_fail_only_on_the_vm_is_refused_here(capsys, words, message):
    with pytest.raises(SystemExit):
        parse([*WORDS.split(), "--", "sweep", *words.split()])
    assert message in capsys.readouterr().err
    assert parse([*WORDS.split(), "--", "sweep", "--plot", "gs://b/c.svg", "--log=tensorboard"])


@pytest.mark.slow
def test_the_dry_run_misses_a_file_that_would_not_be_sent(launch, tmp_path):
    shutil.copy(SCRIPTS.parent / "examples/graphs/pipeline.json", tmp_path)
    config = (
        "graphs: pipeline.json",
        "policy: {network: mlp}",
        "sweep: {axes: {ppo.clip: [0.1, 0.2]}}",
    )
    (tmp_path / "s.yaml").write_text("\n".join(config))
    with object_store() as store:
        result, calls = launch("0", job=["sweep", "s.yaml"], check=True)
        assert (result.returncode, calls) == (2, []) and "pipeline.json" in result.stderr
        result, calls = launch("0", "--send", "pipeline.json", job=["sweep", "s.yaml"], check=True)
        assert result.returncode == 0 and "6 trials of 2 settings" in result.stderr
        assert not store.objects
    assert (tmp_path / "words-0").read_text().split()[2:4] == ["sweep", "s.yaml"]


def test_someone_elses_tpu_is_never_deleted(launch, tmp_path):
    (tmp_path / "node.json").write_text(json.dumps({"name": "nodes/tpu", "state": "PREEMPTED"}))
    result, calls = launch("0")
    assert (result.returncode, calls) == (1, [])


def test_a_dry_run_prints_its_commands_and_runs_none(launch, tmp_path):
    result, _ = launch("0", "--dry-run")
    assert result.returncode == 0 and not (tmp_path / "calls").read_text()
    commands = [shlex.split(line) for line in result.stdout.splitlines() if line[0] != "#"]
    assert [words[4] for words in commands] == ["list", "create", "scp", *["ssh"] * 4, "delete"]
    assert "--spot" in commands[1]
    assert ODD in shlex.split(commands[5][7])


def test_an_accelerators_name_gives_its_layout():
    names = "v5litepod-16", "v6e-8", "v4-8", "v5p-128", "v3-8", "v5litepod-3"
    assert [*map(target_of, names)] == ["v5e:4x4", "v6e:2x4", "v4:2x2x1", "v5p:4x4x4", None, None]
    assert [*map(has_several_hosts, names)] == [True, False, False, True, False, False]


@pytest.fixture
def sbatch(tmp_path):
    """Starts the script with stand-ins for Slurm's commands, in a process group of its own."""

    def sbatch(srun, state, *words):
        program(tmp_path / "srun", srun)
        program(tmp_path / "squeue", f"#!/bin/sh\necho {state}")
        program(tmp_path / "scontrol", '#!/bin/sh\necho "$@" >&2')
        return subprocess.Popen(
            ["bash", SCRIPTS / "train.sbatch", *words, "--out", "my run"],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    return sbatch


@pytest.mark.parametrize(
    ("status", "state", "queued", "words"),
    [(143, "RUNNING", True, ["sweep"]), (143, "COMPLETING", False, []), (0, "RUNNING", False, [])],
)
def test_slurm_queues_a_stopped_job_again_unless_cancelled(sbatch, status, state, queued, words):
    job = sbatch(f'#!/bin/sh\nprintf "%s\\n" "$@"; exit {status}', state, *words)
    out, err = job.communicate()
    assert (job.returncode, err) == (status, "requeue 7\n" * queued)
    command = "sweep" if words else "train"
    assert out.endswith(f"jaxsched\n{command}\n--out\nmy run\n--resume\n--distributed\n")


# A stand-in. As in Slurm's src/srun/signals.c, SIGTERM has it kill its task, whatever it inherited.
SRUN = """#!{python} -S
import os, signal, subprocess, sys
if "--help" in sys.argv:
    sys.exit(print("{help}"))
assert "--ignore-signals=TERM" not in sys.argv or "{help}"
task = "trap 'sleep 0.3; echo saved; exit 143' TERM; echo $$ $PPID $0; while :; do sleep 0.02; done"
signal.signal(signal.SIGTERM, lambda *_: "--ignore-signals=TERM" in sys.argv or step.kill())
step = subprocess.Popen(["sh", "-c", task, str(os.getppid())], start_new_session=True)
sys.exit(step.wait())
"""


def descendants(pid):
    listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout
    return [one for child in map(int, listed.split()) for one in (child, *descendants(child))]


@pytest.mark.parametrize("tracking", ["cgroup", "pgid", "linuxproc", "SignalChildrenProcesses"])
def test_a_preempted_task_saves_however_slurm_finds_the_jobs_processes(sbatch, tracking):
    has_option = tracking == "SignalChildrenProcesses"
    srun = SRUN.format(python=sys.executable, help="--ignore-signals=list" * has_option)
    job = sbatch(srun, "RUNNING")
    task, srun, its_parent = map(int, job.stdout.readline().split())
    if tracking == "pgid":
        os.killpg(job.pid, signal.SIGTERM)
    others = {"linuxproc": descendants(job.pid), "SignalChildrenProcesses": [srun, its_parent]}
    for pid in job.pid, *others.get(tracking, ()), task:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert (*job.communicate(), job.returncode) == ("saved\n", "requeue 7\n", 143)
