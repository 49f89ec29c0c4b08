"""A runtime that follows docs/dispatcher.md is killed at random moments. This file is it, too."""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from jaxsched import Dispatcher, Platform, Problem, check_trace

JOBS, KILLS = 60, 12
PLATFORM = Platform.of(2, capacity={"cores": 3})
JOB = Problem("abcde", [[1]] * 5, [0, 0, 1, 2], [1, 2, 3, 3], [0] * 4, PLATFORM)


def serve(folder):
    """`starts` stands for the workers: they outlive us, and can say what they were given."""
    state, starts = folder / "state.json", folder / "starts"
    dispatcher = Dispatcher.load(state) if state.exists() else Dispatcher(PLATFORM, None, "heft")
    with starts.open("a+b", buffering=0) as workers:
        known = starts.read_text().split()
        due = [each for each in dispatcher.running if each.task not in known]
        print(flush=True)
        while True:
            for task, _ in due:
                workers.write(f"{task}\n".encode())
            if dispatcher.added < JOBS and len(dispatcher.running) < 4:
                due = dispatcher.add(JOB, prefix=f"{dispatcher.added}/")
            elif dispatcher.done:
                return
            else:
                due = dispatcher.finished(random.choice(dispatcher.running).task)
            dispatcher.save(state)


@pytest.mark.slow
def test_killed_and_loaded_again_it_loses_no_task_and_starts_none_twice(tmp_path):
    rng, starts, kills = random.Random(0), tmp_path / "starts", 0
    command = [sys.executable, __file__, tmp_path]
    for _ in range(KILLS):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as runtime:
            runtime.stdout.readline()
            goal = starts.stat().st_size + rng.randrange(40)
            while starts.stat().st_size < goal and runtime.poll() is None:
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.003))
            runtime.kill()
        kills += runtime.returncode < 0
    subprocess.run(command, check=True, capture_output=True)
    every = {f"{job}/{task}": 1 for job in range(JOBS) for task in JOB.ids}
    assert Counter(starts.read_text().split()) == every and kills > KILLS // 2
    trace = Dispatcher.load(tmp_path / "state.json").trace()
    assert len(trace.attempts) == len(every) and check_trace(trace) == []


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
