"""Locks that the operating system holds for a process, so that a kill leaves none behind."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def try_lock(path: Path) -> BaseFileLock | None:
    """The lock, for the caller to release. None if another process has it."""
    lock = FileLock(path.resolve(), thread_local=False, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    return lock
