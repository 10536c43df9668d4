"""A job is the commands of one run. This module records them in its folder, and runs them."""

import json
import math
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from kgdg_agents.agents.host import hub
from kgdg_agents.errors import InputError
from kgdg_agents.files.json_values import json_values
from kgdg_agents.files.locks import try_lock
from kgdg_agents.files.writing import replacing
from kgdg_agents.research.experiments import Options, read_options

_FORMAT = 2
_RECORD = ".step.json"
# Stands for the step's own folder, so that a folder of runs can move.
FOLDER = "{folder}"
# These say where or how a command runs, and leave its result alone.
_HARMLESS = ("--datapath", "--no-cuda", "--gradient-checkpointing", "--save-every-n-secs")
_POLL_SECONDS, _NEWS_SECONDS = 0.1, 60
_PROGRESS = re.compile(r"total_steps:\d+[^\n\x1b]*|[\d.]+% complete[^\n\x1b]*")
_PROGRAMS = {"parlai": [sys.executable, "-m", "parlai"], "python": [sys.executable]}
_RSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024


@dataclass(frozen=True)
class JobStep:
    """One command. All but its folder is saved as its record, which `kgdg report` reads."""

    folder: Path
    name: str
    # "train", "replies", or the script that it runs.
    kind: str
    command: list[str]
    # The file that the command writes last.
    last_file: str
    label: str
    # The variant's place in its project, by which a report orders its rows.
    rank: int
    paper: str = ""
    size: str = ""
    experiment: str = ""
    seed: int | None = None
    train_fraction: float = 1.0
    examples: str = ""
    # What it cost, over all tries. Unknown for a command that ran elsewhere.
    seconds: float | None = None
    peak_gb: float | None = None
    machine: str | None = None

    @property
    def options(self) -> Options:
        return read_options(self.command[3 if self.command[0] == "python" else 2 :], refused=())

    @property
    def settings(self) -> set[str]:
        """Each flag that bears on the result, with its value."""
        flags = re.findall(r"(?<!\S)--?[a-z]\S*(?: (?!--?[a-z])\S+)*", shlex.join(self.command))
        return {flag for flag in flags if flag.split()[0] not in _HARMLESS}

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def is_done(self) -> bool:
        return (self.folder / self.last_file).exists()

    def has_work(self) -> bool:
        """A model may have been deleted since it wrote its logs."""
        traces = ("model*", "*.jsonl") if self.kind == "train" else ()
        return self.is_done() or any(any(self.folder.glob(pattern)) for pattern in traces)

    def arguments(self) -> list[str]:
        return [word.replace(FOLDER, str(self.folder)) for word in self.command]

    def shell(self) -> str:
        last_file = shlex.quote(str(self.folder / self.last_file))
        return f"{{ test -f {last_file} || {shlex.join(self.arguments())}; }}"

    def recorded(self) -> "JobStep | None":
        return read_step(self.file(_RECORD)) if self.file(_RECORD).exists() else None

    def save(self) -> None:
        if self.recorded() != self:  # Another command may be about to write its costs there.
            fields = {name: value for name, value in asdict(self).items() if name != "folder"}
            write_record(self.file(_RECORD), {"format": _FORMAT, **fields})

    def with_costs_of(self, other: "JobStep") -> "JobStep":
        return replace(self, seconds=other.seconds, peak_gb=other.peak_gb, machine=other.machine)

    def resumed(self) -> "JobStep":
        """With the costs so far. Refuses a folder that holds the work of another command."""
        before = self.recorded() or self
        if before.settings == self.settings:
            self._check_model_is_older()
            return self.with_costs_of(before)
        if not before.has_work():
            return self
        sides = [
            ("then", before.settings - self.settings),
            ("now", self.settings - before.settings),
        ]
        changes = "; ".join(f"{when}: {' '.join(sorted(flags))}" for when, flags in sides if flags)
        raise InputError(
            f"{self.folder} holds a run of other flags ({changes}). "
            "Choose another --out, or remove that folder."
        )

    def _check_model_is_older(self) -> None:
        """A model outside the step's folder may have been trained further, or anew."""
        if not (self.is_done() and (name := str(self.options.get("model_file") or ""))):
            return
        model = Path(hub.download(name) if name.startswith(hub.PREFIX) else name)
        if (
            model.is_file()
            and model.stat().st_mtime > (self.folder / self.last_file).stat().st_mtime
        ):
            raise InputError(
                f"{name} has changed since {self.folder} was made from it. "
                "Choose another --out, or remove that folder."
            )


Job = list[JobStep]


def write_record(path: Path, record: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(record, indent=1) + "\n")


def read_record(path: Path, role: str, newest_format: int) -> dict[str, Any]:
    place, fields = next(json_values(path, role))
    if not isinstance(fields, dict) or not isinstance(version := fields.pop("format", None), int):
        raise place.error(f"this is no {role}. Restore the file that kgdg wrote, or remove it.")
    if version > newest_format:
        raise place.error(f"format {version} is newer than this kgdg-agents reads. Upgrade it.")
    return fields


def read_step(path: Path) -> JobStep:
    fields = read_record(path, "record of a run", _FORMAT)
    # Some stored records have this field, which only repeats a part of their command.
    fields.pop("added_flags", None)
    try:
        return JobStep(path.parent, **fields)
    except TypeError as error:
        raise InputError(
            f"{path} is damaged ({error}). Remove it, and run `kgdg reproduce` again."
        ) from error


def steps_in(folder: Path) -> list[JobStep]:
    paths = folder.rglob(f"*{_RECORD}")
    # Hidden folders hold files that are half written, and trials.
    shown = (p for p in paths if not any(n[0] == "." for n in p.relative_to(folder).parent.parts))
    return sorted(map(read_step, shown), key=lambda s: (s.paper, s.rank, s.label, s.seed or 0))


def run_jobs(jobs: Sequence[Job], root: Path, at_once: int) -> int:
    """Returns how many failed. One failure does not stop the others."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads, stop = int(os.environ.get("OMP_NUM_THREADS") or max(1, cores // at_once)), Event()

    def run(number: int, job: Job) -> bool:
        title = f"[{number}/{len(jobs)}] {job[0].folder.relative_to(root)}"
        if not (lock := try_lock(job[0].folder / ".lock")):
            print(f"{title}: left to the other command that is running it", flush=True)
            return True
        try:
            waiting = (step.resumed() for step in job if not (step.is_done() or stop.is_set()))
            return all(_run_step(step, title, threads, stop) for step in waiting)
        finally:
            lock.release()

    handlers = {
        number: signal.signal(number, signal.default_int_handler)
        for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
        if signal.getsignal(number) != signal.SIG_IGN  # As under `nohup`.
    }
    pool = ThreadPoolExecutor(at_once)
    try:
        runs = [pool.submit(run, number, job) for number, job in enumerate(jobs, 1)]
        while wait(runs, _POLL_SECONDS).not_done:  # On Windows, Ctrl-C cannot end a long wait.
            pass
        return sum(not each.result() for each in runs)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run_step(step: JobStep, title: str, threads: int, stop: Event) -> bool:
    def say(news: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {title}, {step.name}: {news}\n", end="", flush=True)

    def log() -> str:
        return step.file(".log").read_text(encoding="utf-8", errors="replace")

    (program, *arguments), started = step.arguments(), time.monotonic()
    with step.file(".log").open("ab") as file:
        process = subprocess.Popen(
            [*_PROGRAMS[program], *arguments],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},
            # Ctrl-C then reaches us alone, and each run gets its time to save.
            start_new_session=True,
        )
    say("started")
    peak = _wait_for(process, stop, lambda: say((_PROGRESS.findall(log()) or ["running"])[-1]))
    seconds = round((step.seconds or 0) + time.monotonic() - started, 1)
    peak = round(max(step.peak_gb or 0, peak), 2)
    machine = f"{_processor()}, {threads} thread{'s' * (threads > 1)}"
    replace(step, seconds=seconds, peak_gb=peak or None, machine=machine).save()
    if process.returncode == 0 and step.is_done():
        if step.kind == "replies":
            # It takes seconds to import, which `kgdg --help` should not.
            from kgdg_agents.agents.host.world_logs import compact

            with suppress(InputError):  # The log then stays whole, as ParlAI wrote it.
                compact(step.file(".jsonl"))
        say(f"done in {seconds / 60:.1f} min" + f", {peak:.1f} GB" * bool(peak))
        return True
    ending = "\n".join(log().splitlines()[-3:])
    failure = f"FAILED with status {process.returncode}. The end of {step.file('.log')}:\n{ending}"
    say("stopped" if stop.is_set() else failure)
    return False


def _wait_for(process: subprocess.Popen[bytes], stop: Event, tell: Callable[[], None]) -> float:
    """Returns the process's peak memory in GB, which Windows does not keep."""
    told, peak = time.monotonic(), 0.0
    while process.returncode is None:
        if is_stopped := stop.wait(_POLL_SECONDS):
            os.kill(process.pid, signal.SIGTERM)
        elif time.monotonic() - told > _NEWS_SECONDS:
            told = time.monotonic()
            tell()
        if hasattr(os, "wait4"):
            pid, status, usage = os.wait4(process.pid, 0 if is_stopped else os.WNOHANG)
            process.returncode = os.waitstatus_to_exitcode(status) if pid else None
            peak = usage.ru_maxrss / _RSS_UNITS_PER_GB
        else:
            process.returncode = process.wait() if is_stopped else process.poll()
    return peak


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def continue_from(source: Path, folder: Path, trainings: Sequence[JobStep]) -> None:
    """Copies the checkpoints of finished runs, for longer ones. Other runs start from nothing."""
    if source.resolve() == folder.resolve():
        raise InputError("--continue-from keeps its folder as it is. Give another with --out.")
    earlier = [
        replace(s, folder=source / s.folder.relative_to(folder)).recorded() for s in trainings
    ]
    pairs = [(b, step) for b, step in zip(earlier, trainings, strict=True) if b and b.has_work()]
    if not pairs:
        raise InputError(f"--continue-from {source} holds none of these runs. Check the path.")
    # The record is written last, so a copy that was cut short is made again.
    pairs = [(before, step) for before, step in pairs if not (step.recorded() and step.has_work())]
    for before, step in pairs:
        if obstacle := _why_not_continued(before, step):
            raise InputError(f"Cannot go on from {before.folder}: {obstacle}")
    for before, step in pairs:
        step.file(_RECORD).unlink(missing_ok=True)
        for path in before.folder.glob("model*"):
            if path.suffix not in (".valid", ".test"):  # These mark a run as finished.
                with replacing(step.folder / path.name) as partial:
                    shutil.copy(path, partial)
        step.with_costs_of(before).save()


def _why_not_continued(before: JobStep, step: JobStep) -> str:
    """The longer run must be the one that its command would have made from the start."""

    def budget(of: JobStep, name: str) -> float:
        return max(float(of.options.get(name) or 0), 0) or math.inf

    changed, schedule = before.settings ^ step.settings, before.options.get("lr_scheduler")
    if others := [f for f in changed if f.split()[0] not in ("--max-train-steps", "--num-epochs")]:
        return f"only -tstep and -eps may change, and these do: {', '.join(sorted(others))}."
    if any(budget(step, n) < budget(before, n) for n in ("max_train_steps", "num_epochs")):
        return "it had a larger budget. Give a larger -tstep."
    if changed and schedule in ("linear", "cosine"):
        return f"its {schedule} schedule has brought the learning rate to zero. Train anew."
    if not (before.is_done() and (before.folder / "model.checkpoint").exists()):
        return "it is not finished, or its checkpoint is gone. Finish it, or skip it with --only."
    return ""
