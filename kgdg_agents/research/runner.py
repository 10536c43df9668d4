"""Runs jobs as child processes, with their progress, time and memory."""

import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock

from kgdg_agents.errors import InputError
from kgdg_agents.files.locks import try_lock
from kgdg_agents.research.plan import Job
from kgdg_agents.research.steps import Step

_POLL_SECONDS = 0.1
_NEWS_SECONDS = 60
_PROGRESS = re.compile(r"total_steps:\d+[^\n\x1b]*|[\d.]+% complete[^\n\x1b]*")
_PROGRAMS = {"parlai": [sys.executable, "-m", "parlai"], "python": [sys.executable]}
_RSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024


class _Worker:
    """Takes one job through its steps, and holds its folder against other commands."""

    def __init__(self, job: Job, title: str, threads: int, lock: BaseFileLock) -> None:
        self._waiting, self._title, self._threads = list(job), title, threads
        self._lock = lock
        self._process: subprocess.Popen[bytes] | None = None
        self.has_failed = False

    def advance(self) -> bool:
        """False once the job is over."""
        if self._process and not self._collect(waits=False):
            self._tell_progress()
            return True
        self._waiting = [step for step in self._waiting if not step.is_done()]
        if self.has_failed or not self._waiting:
            self._lock.release()
            return False
        self._start(self._waiting.pop(0).resumed())
        return True

    def terminate(self) -> None:
        if self._process:
            os.kill(self._process.pid, signal.SIGTERM)

    def wait(self) -> None:
        if self._process:
            self._collect(waits=True)
        self._lock.release()

    def _start(self, step: Step) -> None:
        program, *arguments = step.arguments()
        threads = {"OMP_NUM_THREADS": str(self._threads)}
        with step.file(".log").open("ab") as log:
            self._process = subprocess.Popen(
                [*_PROGRAMS[program], *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **threads},
                # Ctrl-C then reaches us alone, and each run gets its time to save.
                start_new_session=True,
            )
        self._step, self._started = step, time.monotonic()
        self._told = self._started
        self._say("started")

    def _collect(self, waits: bool) -> bool:
        """Only a run that was told to stop is waited for."""
        assert self._process is not None
        code, peak = _ending(self._process, waits)
        if code is None:
            return False
        step, self._process = self._step, None
        seconds = (step.seconds or 0) + time.monotonic() - self._started
        peak = max(step.peak_gb or 0, peak)
        machine = f"{_processor()}, {self._threads} thread{'s' * (self._threads > 1)}"
        peak_gb = round(peak, 2) or None
        replace(step, seconds=round(seconds, 1), peak_gb=peak_gb, machine=machine).save()
        self.has_failed = not waits and (code != 0 or not step.is_done())
        if self.has_failed:
            ending = "\n".join(self._log().splitlines()[-3:])
            self._say(f"FAILED with status {code}. The end of {step.file('.log')}:\n{ending}")
        else:
            if step.kind == "replies" and step.is_done():
                # It takes seconds to import, which `kgdg --help` should not.
                from kgdg_agents.agents.host.world_logs import compact

                with suppress(InputError):  # The log then stays whole, as ParlAI wrote it.
                    compact(step.file(".jsonl"))
            memory = f", {peak:.1f} GB" if peak else ""
            self._say("stopped" if waits else f"done in {seconds / 60:.1f} min{memory}")
        return True

    def _tell_progress(self) -> None:
        if time.monotonic() - self._told > _NEWS_SECONDS:
            self._told = time.monotonic()
            self._say((_PROGRESS.findall(self._log()) or ["running"])[-1])

    def _log(self) -> str:
        return self._step.file(".log").read_text(encoding="utf-8", errors="replace")

    def _say(self, news: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {self._title}, {self._step.name}: {news}", flush=True)


def _ending(process: subprocess.Popen[bytes], waits: bool) -> tuple[int | None, float]:
    """Its status, or None while it runs, and its peak memory in GB, which Windows does not keep."""
    if not hasattr(os, "wait4"):
        return process.wait() if waits else process.poll(), 0.0
    pid, status, usage = os.wait4(process.pid, 0 if waits else os.WNOHANG)
    if pid:
        process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss / _RSS_UNITS_PER_GB


def run_jobs(jobs: Sequence[Job], root: Path, at_once: int) -> int:
    """Returns how many failed. One failure does not stop the others."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = int(os.environ.get("OMP_NUM_THREADS") or max(1, cores // at_once))
    waiting, workers, failures = list(enumerate(jobs, 1)), list[_Worker](), 0
    handlers = {
        number: signal.signal(number, signal.default_int_handler)
        for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
        if signal.getsignal(number) != signal.SIG_IGN  # As under `nohup`.
    }
    try:
        while waiting or workers:
            while waiting and len(workers) < at_once:
                number, job = waiting.pop(0)
                title = f"[{number}/{len(jobs)}] {job[0].folder.relative_to(root)}"
                if lock := try_lock(job[0].folder / ".lock"):
                    workers.append(_Worker(job, title, threads, lock))
                else:
                    print(f"{title}: left to the other command that is running it", flush=True)
            for worker in list(workers):
                if not worker.advance():
                    workers.remove(worker)
                    failures += worker.has_failed
            time.sleep(_POLL_SECONDS)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return failures


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
