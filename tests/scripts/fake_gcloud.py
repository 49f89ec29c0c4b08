"""A stand-in for `gcloud compute tpus tpu-vm`, whose two workers are folders under $CLOUD.

It takes only flags that gcloud's reference lists, and runs `--command` in a real shell. Training
ends with the next status in $CLOUD/fates; `preempt` there takes the VM away instead.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

FLAGS = {
    "list": {"--format"},
    "create": {"--accelerator-type", "--version", "--spot", "--labels", "--network"},
    "delete": set(),
    "scp": {"--worker"},
    "ssh": {"--worker", "--command"},
}
UV = """#!/bin/sh
[ -f jaxsched/pyproject.toml ] && [ -f jaxsched/jaxsched/cli/commands/train.py ] || exit 1
mkdir -p jaxsched-venv/bin && cp "$CLOUD/jaxsched" jaxsched-venv/bin/
"""
TRAIN = """#!/bin/sh
printf '%s\\n' "$@" "$(cat "$2")" >"$CLOUD/words-${PWD##*-}"
echo "ending with $FATE"
exit "$FATE"
"""


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def pop(file):
    first, *rest = file.read_text().split()
    file.write_text(" ".join(rest))
    return first


def main(cloud, words):
    assert words[:3] == ["compute", "tpus", "tpu-vm"]
    verb, places = words[3], [word for word in words[4:] if not word.startswith("--")]
    flags = dict(word.partition("=")[::2] for word in words[4:] if word.startswith("--"))
    assert {"--zone"} <= flags.keys() <= FLAGS[verb] | {"--zone", "--project", "--quiet"}
    file, workers = cloud / "node.json", [cloud / "worker-0", cloud / "worker-1"]
    node = json.loads(file.read_text()) if file.exists() else None
    with open(cloud / "calls", "a") as calls:
        print(verb, file=calls)
    if verb == "list":
        print(json.dumps([{"name": "nodes/other-tpu", "state": "READY"}] + [node] * bool(node)))
    elif verb == "create":
        assert not node
        if (cloud / "full").exists():
            (cloud / "full").unlink()
            return 1
        labels = dict([flags["--labels"].split("=")])
        node = {"name": f"nodes/{places[0]}", "state": "READY", "labels": labels}
        file.write_text(json.dumps(node))
        program(cloud / "jaxsched", TRAIN)
        for worker in workers:
            program(worker / "jaxsched-uv/bin/uv", UV)
    elif verb == "delete":
        file.unlink()
        for worker in workers:
            shutil.rmtree(worker)
    elif verb == "scp":
        for worker in workers if flags["--worker"] == "all" else workers[:1]:
            shutil.copy(places[0], worker)
    else:
        fate = pop(cloud / "fates") if ".sh start " in flags["--command"] else ""
        if fate == "preempt":
            file.write_text(json.dumps(node | {"state": "PREEMPTED"}))
            return 255
        for worker in workers if flags["--worker"] == "all" else workers[:1]:
            shell = ["bash", "-c", flags["--command"]]
            subprocess.run(shell, cwd=worker, env=os.environ | {"FATE": fate}, check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(os.environ["CLOUD"]), sys.argv[1:]))
