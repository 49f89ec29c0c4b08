"""What runs on the VM, and what is sent for it."""

import hashlib
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from tpu_launcher.cloud import Failure, Tpu, say

ROOT = Path(__file__).resolve().parents[2]
SENT = "pyproject.toml", "README.md", "LICENSE", "jaxsched", "scripts", "configs"
CHECKOUT, WORK = "jaxsched", "jaxsched-work"
WORKER = f"bash {CHECKOUT}/scripts/tpu_worker.sh"
DONE, BAD_INPUT, STOPPED, RUNNING, ABSENT, BUSY = "0", "2", "143", "running", "absent", "busy"
REFUSED = 3  # the worker's script; gcloud and ssh have statuses of their own
_LEFT_OUT = shutil.ignore_patterns("__pycache__", ".git", ".venv")


def kind_of(words: list[str]) -> str:
    """`train`, `sweep`, `bench` or `script`."""
    first = words[0] if words else ""
    if first.lower().endswith(".py"):
        return "script"
    return first if first in ("sweep", "bench") else "train"


class Job:
    """It runs detached, so a lost connection harms nothing and a new launcher finds it again.

    `stage` becomes what each worker's home holds: the checkout, and the folder that the job runs
    in. Files under the current folder keep their places there.
    """

    def __init__(self, tpu: Tpu, folder: Path) -> None:
        self._tpu, options = tpu, tpu.options
        self.kind, self.stage = kind_of(options.job), folder / "stage"
        (self.stage / WORK).mkdir(parents=True)
        for name in SENT:
            _copy(ROOT / name, self.stage / CHECKOUT / name)
        for nth, path in enumerate(options.send):
            if (place := self._staged(path, f"send-{nth}")) != path:
                say(f"{path} is sent as {place}")
        words = options.job[options.job[:1] == [self.kind] :]
        words = [self._staged_word(word, str(nth)) for nth, word in enumerate(words)]
        if self.kind == "bench":
            words = [f"../{CHECKOUT}/scripts/bench.py", "--accelerator", *words]
        elif self.kind != "script":
            words = ["-m", "jaxsched", self.kind, *words, "--out", options.out, "--resume"]
        self.words, self._key = words, self._fingerprint(words)
        self._versions = local_versions()
        pins = "".join(f"{name}=={version}\n" for name, version in self._versions.items())
        (self.stage / CHECKOUT / "constraints.txt").write_text(pins)
        self.variables = options.env | ({"JAXSCHED_OUT": options.out} if options.out else {})
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in self.variables.items())
        (self.stage / CHECKOUT / "variables.sh").write_text(exports)
        self._archive = Path(shutil.make_archive(str(folder / "jaxsched"), "gztar", self.stage))

    def start(self, has_deadline: bool) -> None:
        self._tpu.send(self._archive)
        self._tpu.run(f"tar -xzf {self._archive.name} --no-overwrite-dir")
        if has_deadline:
            probe = self._tpu.deletion(f"jaxsched-probe-{secrets.token_hex(8)}")
            self._require(["deadline", *probe], "the VM could not delete itself at --max-hours")
        extras = ["tpu", "gcs", *(name for name in ("optuna", "wandb") if name in self._versions)]
        python = "{}.{}".format(*sys.version_info)
        setup = ["setup", python, ",".join(extras), *self._tpu.options.install]
        self._require(setup, "the packages could not be installed on the VM")
        together = ["--distributed"] * (self.kind in ("train", "sweep"))
        self._tpu.run(f"{WORKER} start {self._key} {shlex.join(self.words + together)}")

    def statuses(self) -> set[str]:
        """The workers' exit statuses or states. Their logs' last lines are shown."""
        command = f"{WORKER} status {self._key} 2>/dev/null || echo status {ABSENT}"
        lines = [line.partition(" ") for line in self._tpu.run(command, capture=True).splitlines()]
        for text in dict.fromkeys(text for kind, _, text in lines if kind == "log"):
            say(text)
        return {text for kind, _, text in lines if kind == "status"}

    def output(self) -> str:
        """All workers' standard output."""
        return self._tpu.run(f"{WORKER} output {self._key}", capture=True)

    def stop(self) -> None:
        self._tpu.run(f"{WORKER} stop {self._key} 2>/dev/null || true")

    def _require(self, words: list[str], otherwise: str) -> None:
        try:
            self._tpu.run(f"{WORKER} {shlex.join(words)} || exit {REFUSED}")
        except subprocess.CalledProcessError as error:
            if error.returncode == REFUSED:
                raise Failure(otherwise) from None
            raise

    def _staged_word(self, word: str, label: str) -> str:
        """A file or folder is also found in `--flag=FILE` and in `FILE.py:Name`."""
        key, path, name = re.fullmatch(r"(?s)([\w.-]+=)?(.*?)((?<=\.py):[\w.]+)?", word).groups("")
        if not path or not os.path.exists(path) or Path.cwd().is_relative_to(Path(path).resolve()):
            return word
        return key + self._staged(path, label) + name

    def _staged(self, path: str, label: str) -> str:
        is_inside = not Path(path).is_absolute() and ".." not in Path(path).parts
        place = path if is_inside else f"jaxsched-inputs/{label}/{Path(path).resolve().name}"
        _copy(Path(path), self.stage / WORK / place)
        return place

    def _fingerprint(self, words: list[str]) -> str:
        digest, work = hashlib.sha256(shlex.join(words).encode()), self.stage / WORK
        for file in sorted(path for path in work.rglob("*") if path.is_file()):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()[:12]


def local_versions() -> dict[str, str]:
    """Of this Python's packages, apart from those that a registry cannot have."""
    versions: dict[str, str] = {}
    for package in distributions():
        name = re.sub(r"[-_.]+", "-", package.metadata.get("Name", "")).lower()
        origin = package.read_text("direct_url.json") or ""
        if name not in ("", "jaxsched") and not re.search('"(dir|vcs)_info"', origin):
            versions.setdefault(name, package.version.partition("+")[0])
    return dict(sorted(versions.items()))


def _copy(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, place, ignore=_LEFT_OUT, dirs_exist_ok=True)
    else:
        shutil.copy(source, place)
