"""One TPU VM, through gcloud."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

LABEL, DEADLINE = ("launcher", "jaxsched"), "jaxsched-deadline"
SSH_KEY = "~/.ssh/google_compute_engine"
ADD_KEY = f"your SSH agent lacks gcloud's key; run `ssh-add {SSH_KEY}`"
# What gcloud says when trying again cannot help, and what to do then.
FAULTS = {
    "SSH Key is not present in the SSH agent": ADD_KEY,
    "gcloud auth login|UNAUTHENTICATED": "gcloud is not logged in; run `gcloud auth login`",
    "PERMISSION_DENIED": "your account lacks a permission, or the TPU API is not enabled",
    "INVALID_ARGUMENT|unrecognized arguments|Invalid (choice|value)": "gcloud refuses an argument",
}
# The VM runs this at each boot. It needs neither the launcher nor the job.
WATCHDOG = """#!/bin/bash
export PATH=$PATH:/snap/bin
exec 9>>"${{TMPDIR:-/tmp}}/jaxsched-deadline"
flock --nonblock 9 || exit 0
watch() {{
    echo $$ >&9
    while left=$(({deadline} - $(date +%s))) && ((left > 0)); do sleep $((left < 60 ? left : 60)); done
    until {delete} --async; do sleep 60; done
}}
export -f watch
setsid nohup bash -c watch </dev/null >/dev/null 2>&1 &
"""  # noqa: E501


class Failure(Exception):
    """Trying again would not help."""


class Node(NamedTuple):
    """`state` is the VM's, or that of its queued request while there is no VM to use."""

    state: str
    labels: dict[str, str]

    @property
    def is_ours(self) -> bool:
        return LABEL in self.labels.items()

    @property
    def is_dead(self) -> bool:
        return self.state in ("PREEMPTED", "TERMINATED", "STOPPED", "SUSPENDED", "FAILED")


class Tpu:
    """Each command raises `Failure`, or `CalledProcessError` if it may work another time."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.name, self._folder = options, options.name, folder
        self._kind = "queued-resources" if options.queued else "tpu-vm"

    def find(self) -> Node | None:
        node = self._listed("tpu-vm")
        if request := self.options.queued and self._listed("queued-resources"):
            if (state := request["state"]["state"]) == "FAILED":
                say(request["state"].get("failedData", {}).get("error", {}).get("message", ""))
            if state != "ACTIVE" or not node:
                return Node(state, request["tpu"]["nodeSpec"][0]["node"].get("labels", {}))
        return Node(node["state"], node.get("labels", {})) if node else None

    def create(self, deadline: int | None) -> None:
        options, labels = self.options, "=".join(LABEL)
        flags = [f"--accelerator-type={options.accelerator}", *["--spot"] * (not options.on_demand)]
        if options.queued:
            flags += f"--node-id={self.name}", f"--runtime-version={options.version}"
        else:
            flags.append(f"--version={options.version}")
        if deadline:
            script, labels = self._folder / "deadline.sh", f"{labels},{DEADLINE}={deadline}"
            delete = shlex.join(["gcloud", *self.deletion(self.name)])
            script.write_text(WATCHDOG.format(deadline=deadline, delete=delete))
            flags.append(f"--metadata-from-file=startup-script={script}")
            flags += [f"--valid-until-time={moment(deadline)}"] * options.queued
        flags += f"--labels={labels}", *options.create_flag
        self._gcloud(self._words(self._kind, "create", self.name, *flags))

    def delete(self) -> None:
        self._gcloud(self.deletion(self.name))

    def deletion(self, name: str) -> list[str]:
        return self._words(self._kind, "delete", name, *["--force"] * self.options.queued)

    def send(self, file: Path) -> None:
        self._gcloud(self._words("tpu-vm", "scp", str(file), f"{self.name}:", "--worker=all"))

    def run(self, command: str, capture: bool = False) -> str:
        words = self._words("tpu-vm", "ssh", self.name, "--worker=all", f"--command={command}")
        return self._gcloud(words, capture)

    def _listed(self, kind: str) -> dict:
        found = json.loads(self._gcloud(self._words(kind, "list", "--format=json"), True) or "[]")
        return next((one for one in found if one["name"].rpartition("/")[2] == self.name), {})

    def _words(self, *words: str) -> list[str]:
        project = [f"--project={self.options.project}"] if self.options.project else []
        return ["compute", "tpus", *words, f"--zone={self.options.zone}", *project, "--quiet"]

    def _gcloud(self, words: list[str], capture: bool = False) -> str:
        command = [self.options.gcloud, *words]
        if self.options.dry_run:
            print(shlex.join(command))
            return ""
        out = subprocess.PIPE if capture else sys.stderr
        done = subprocess.run(
            command, stdout=out, stderr=subprocess.PIPE, text=True, errors="replace"
        )
        if done.returncode or not capture:
            print(done.stderr, end="", file=sys.stderr, flush=True)
        # Only gcloud's own last words count: a command on the VM may print anything.
        own = done.stderr.rpartition("ERROR: (gcloud.")[2] if done.returncode in (1, 2) else ""
        for pattern, advice in FAULTS.items():
            if "ERROR: (gcloud." in done.stderr and re.search(pattern, own):
                raise Failure(advice)
        if done.returncode == 255 and done.stderr.count("Permission denied (publickey") >= 10:
            raise Failure(f"the VM refuses your SSH key; try `ssh-add {SSH_KEY}`")
        done.check_returncode()
        return done.stdout


def moment(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
