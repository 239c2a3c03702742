"""What the operating system offers beyond Python's wrappers. The C library's calls do nothing outside Linux."""

import ctypes
import mmap
import os
import sys
from pathlib import Path
from typing import Any

MAX_READING_THREADS = 4
_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def reading_threads() -> int:
    return min(MAX_READING_THREADS, os.cpu_count() or 1)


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


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system or the file system cannot."""
    rename = getattr(_LIBRARY, "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
