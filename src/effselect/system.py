"""What the operating system offers beyond Python's wrappers. The C library's calls do nothing outside Linux."""

import atexit
import ctypes
import gc
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

MAX_READING_THREADS = 4
COLLECTED_AFTER_OBJECTS = 100_000
_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None
_library_at = cache(ctypes.CDLL)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def reading_threads() -> int:
    return min(MAX_READING_THREADS, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)


def tune_process() -> None:
    """For a process of our own; a library call leaves its host's settings alone."""
    # Imports make many lasting objects, and the arrays that matter are freed by their counts.
    gc.set_threshold(COLLECTED_AFTER_OBJECTS)
    atexit.register(gc.freeze)


def schedule_as_batch() -> None:
    """Threads started from here on wait their turn when they wake, and do not interrupt a running one."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed, so that one stage's peak would lie under all later ones."""
    if trim := getattr(_LIBRARY, "malloc_trim", None):
        trim(0)


def release_pages(array: Any) -> None:
    """Unmap what has been read of a read-only memory-mapped array. It is mapped again when next read."""
    while hasattr(array, "base"):
        array = array.base
    if isinstance(array, mmap.mmap) and sys.platform == "linux":
        array.madvise(mmap.MADV_DONTNEED)


def torch_function(name: str) -> Any:
    """A C function of the OpenMP or MKL that PyTorch runs on. None if it has no such one, or is not imported."""
    path = getattr(sys.modules.get("torch._C"), "__file__", None)
    return getattr(_library_at(path), name, None) if path else None


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system or the file system cannot."""
    rename = getattr(_LIBRARY, "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
