"""A stand-in for `gcloud compute tpus`, whose two workers are folders under $CLOUD.

It takes the flags that gcloud 528 takes, fails in its words, and runs `--command` and the startup
script in a real shell. A job ends with the next status in $CLOUD/fates; `preempt` there takes the
VM away instead. Each file of `FAULTS` in $CLOUD makes something fail.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

CREATE = {"--spot", "--labels", "--network", "--metadata-from-file"}
# The required flags, and the others.
FLAGS = {
    "tpu-vm list": (set(), {"--format"}),
    "tpu-vm create": ({"--version"}, {"--accelerator-type", *CREATE}),
    "tpu-vm delete": (set(), {"--async"}),
    "tpu-vm scp": (set(), {"--worker"}),
    "tpu-vm ssh": ({"--command"}, {"--worker"}),
    "queued-resources list": (set(), {"--format"}),
    "queued-resources create": (
        {"--node-id", "--accelerator-type", "--runtime-version"},
        {"--valid-until-time", *CREATE},
    ),
    "queued-resources delete": (set(), {"--force", "--async"}),
}
FAULTS = {
    "no-agent": ("scp", 1, 'SSH Key is not present in the SSH agent. Please run "ssh-add KEY"'),
    "firewall": ("ssh", 255, "[/usr/bin/ssh] exited with return code [255]."),
    "bad-type": ("create", 1, "INVALID_ARGUMENT: Cloud TPU received a bad request."),
}
UV = """#!/bin/sh
[ -f jaxsched/pyproject.toml ] && [ -f jaxsched/jaxsched/cli/commands/train.py ] || exit 1
[ ! -e "$CLOUD/no-package" ] || exit 1
echo "$@" >>"$CLOUD/uv-words" && cp jaxsched/constraints.txt "$CLOUD"
mkdir -p jaxsched-venv/bin && cp "$CLOUD/python" jaxsched-venv/bin/
"""
PYTHON = """#!/bin/sh
case $FATE in real) exec {python} "$@" ;; hang) echo $$ >"$TMPDIR/job" && exec sleep 600 ;; esac
printf '%s\\n' "$@" "$(cat "$4")" >"$CLOUD/words-${{TMPDIR##*-}}"
echo "ending with $FATE"
exit "$FATE"
"""


class Refusal(Exception):
    """Its arguments are an exit status and a message."""


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def pop(file):
    first, *rest = file.read_text().split()
    file.write_text(" ".join(rest))
    return first


class Cloud:
    def __init__(self, folder):
        self.folder, self.workers = folder, [folder / "worker-0", folder / "worker-1"]
        self.node, self.request = folder / "node.json", folder / "request.json"

    def list(self, kind, *_):
        file = self.node if kind == "tpu-vm" else self.request
        found = [json.loads(file.read_text())] if file.exists() else []
        print(json.dumps([{"name": "nodes/other-tpu", "state": "READY"}, *found]))
        if kind != "tpu-vm" and found and found[0]["state"]["state"] == "WAITING_FOR_RESOURCES":
            file.write_text(json.dumps(found[0] | {"state": {"state": "ACTIVE"}}))
            self.boot(found[0]["tpu"]["nodeSpec"][0]["node"])

    def create(self, kind, places, flags):
        if self.node.exists() or self.request.exists():
            raise Refusal(1, "ALREADY_EXISTS")
        if (self.folder / "full").exists():
            (self.folder / "full").unlink()
            raise Refusal(1, '{"code": 8, "message": "There is no more capacity in the zone"}')
        labels = dict(pair.split("=") for pair in flags["--labels"].split(","))
        assert all(re.fullmatch(r"[a-z0-9_-]{1,63}", text) for text in [*labels, *labels.values()])
        script = flags.get("--metadata-from-file", "").removeprefix("startup-script=")
        node = {"name": f"nodes/{places[0]}", "state": "READY", "labels": labels}
        node["script"] = script and Path(script).read_text()
        if kind == "tpu-vm":
            return self.boot(node)
        request = {"name": f"queuedResources/{places[0]}", "tpu": {"nodeSpec": [{"node": node}]}}
        self.request.write_text(json.dumps(request | {"state": {"state": "WAITING_FOR_RESOURCES"}}))

    def boot(self, node):
        self.node.write_text(json.dumps(node))
        program(self.folder / "python", PYTHON.format(python=sys.executable))
        for worker in self.workers:
            program(worker / "jaxsched-uv/bin/uv", UV)
            self.shell(worker, node["script"])

    def delete(self, kind, places, flags):
        if "TMPDIR" in os.environ and (self.folder / "no-right").exists():
            raise Refusal(1, "PERMISSION_DENIED: Permission 'tpu.nodes.delete' denied")
        file = self.node if kind == "tpu-vm" else self.request
        if not file.exists() or not json.loads(file.read_text())["name"].endswith(f"/{places[0]}"):
            raise Refusal(1, "NOT_FOUND: Resource was not found")
        if self.request.exists() and self.node.exists() and "--force" not in flags:
            raise Refusal(1, "FAILED_PRECONDITION: the queued resource has nodes")
        self.power_off()

    def power_off(self):
        """Ends the processes that the workers started, whose ids they wrote down."""
        files = (
            file for name in ("job", "jaxsched-deadline") for file in self.folder.glob(f"*/{name}")
        )
        started = [int(word) for file in files for word in file.read_text().split()]
        for file in self.request, self.node:
            file.unlink(missing_ok=True)
        for worker in self.workers:
            shutil.rmtree(worker, ignore_errors=True)
        for pid in started:
            with suppress(ProcessLookupError):
                if (group := os.getpgid(pid)) != os.getpgid(0):
                    os.killpg(group, signal.SIGKILL)

    def scp(self, _, places, flags):
        for worker in self.workers if flags["--worker"] == "all" else self.workers[:1]:
            shutil.copy(places[0], worker)

    def ssh(self, _, places, flags):
        fate = pop(self.folder / "fates") if ".sh start " in flags["--command"] else ""
        if fate == "preempt":
            self.node.write_text(
                json.dumps(json.loads(self.node.read_text()) | {"state": "PREEMPTED"})
            )
            if self.request.exists():
                request = json.loads(self.request.read_text())
                self.request.write_text(json.dumps(request | {"state": {"state": "SUSPENDED"}}))
            return 255
        workers = self.workers if flags["--worker"] == "all" else self.workers[:1]
        return max(self.shell(worker, flags["--command"], FATE=fate) for worker in workers)

    def shell(self, worker, command, **variables):
        variables = os.environ | variables | {"TMPDIR": str(worker)}
        return subprocess.run(["bash", "-c", command], cwd=worker, env=variables).returncode


def main(cloud, words):
    assert words[:2] == ["compute", "tpus"]
    (kind, verb), places = words[2:4], [word for word in words[4:] if not word.startswith("--")]
    flags = dict(word.partition("=")[::2] for word in words[4:] if word.startswith("--"))
    required, optional = FLAGS[f"{kind} {verb}"]
    with open(cloud / ("calls" if "TMPDIR" not in os.environ else "vm-calls"), "a") as calls:
        print(verb, file=calls)
    try:
        known = {*required, *optional, "--zone", "--project", "--quiet"}
        if not {"--zone", *required} <= flags.keys() <= known:
            raise Refusal(2, "unrecognized arguments")
        for name, (faulty, *refusal) in FAULTS.items():
            if verb == faulty and (cloud / name).exists():
                raise Refusal(*refusal)
        return getattr(Cloud(cloud), verb)(kind, places, flags)
    except Refusal as refusal:
        print(f"ERROR: (gcloud.compute.tpus.{kind}.{verb}) {refusal.args[1]}", file=sys.stderr)
        return refusal.args[0]


if __name__ == "__main__":
    sys.exit(main(Path(os.environ["CLOUD"]), sys.argv[1:]))
