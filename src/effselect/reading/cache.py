"""Encoded datasets that are kept for the next command on the same files.

A process that uses a folder here holds a lock file named after it. The system frees that lock when the
process ends, however it ends, so whatever has no held lock may be removed.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from effselect.errors import InputError
from effselect.files import expanded
from effselect.reading.digests import file_digests

DEFAULT_BYTES = 20 * 10**9  # two encodings of Criteo's 45 million rows, at 7 GB each
MANIFEST = "manifest.json"
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
# Nothing else is ever removed, as $EFFSELECT_CACHE may name a folder with other things in it.
_OWN_FOLDER = re.compile(r"(entry|scratch)-[0-9a-f]{32}")
_LEASE = re.compile(rf"({_OWN_FOLDER.pattern})\.[0-9a-f]{{32}}\.lock")


def cache_folder() -> Path:
    """Where the user's cache folder cannot be written to, one that lasts as long as this process."""
    if named := os.environ.get("EFFSELECT_CACHE"):
        return expanded(named).absolute()
    usual = platformdirs.user_cache_path("effselect")
    nearest = next(folder for folder in (usual, *usual.parents) if os.path.exists(folder))  # noqa: PTH110
    return usual if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else _temporary_cache()


@cache
def _temporary_cache() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="effselect-cache-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child that ends must not take its parent's data along
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def cache_limit() -> int:
    """The bytes that entries which are not in use may bring the cache up to."""
    if not (text := os.environ.get("EFFSELECT_CACHE_SIZE")):
        return DEFAULT_BYTES
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)b?", text.strip().lower())):
        raise InputError(f"EFFSELECT_CACHE_SIZE is a size such as 500MB or 20GB, not {text!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def cache_bytes() -> int:
    return sum(map(_bytes_in, _own_folders(cache_folder())))


def clear_cache() -> int:
    """Remove all that no running process uses, and return the bytes that this freed."""
    return _trim(cache_folder(), 0) if cache_folder().is_dir() else 0


def folder_digests(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return dict(zip((path.relative_to(folder).as_posix() for path in files), file_digests(files), strict=True))


class Lease:
    """Keeps a folder in the cache from being removed, until it is released or no longer referred to."""

    def __init__(self, name: str) -> None:
        root, self._limit = cache_folder(), cache_limit()
        self.folder = root / name
        lock = FileLock(root / f"{name}.{uuid.uuid4().hex}.lock", thread_local=False)
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            with _exclusively(root):
                lock.acquire()
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(
                f"The cache in {root} cannot be written: {error.strerror}. Name a folder in EFFSELECT_CACHE."
            ) from None
        self.release = weakref.finalize(self, _release, lock, self.folder, os.getpid())

    def keep_while_alive(self, user: object) -> None:
        """Hold the lease for as long as `user` exists: the finalizer keeps a reference to it."""
        weakref.finalize(user, lambda _: None, self)

    def trim_cache(self) -> None:
        _trim(self.folder.parent, self._limit)


def scratch() -> Lease:
    """An empty private folder, which goes when its lease does."""
    lease = Lease(f"scratch-{uuid.uuid4().hex}")
    lease.trim_cache()
    lease.folder.mkdir(0o700)
    return lease


class CacheEntry(Lease):
    """The place of one dataset, whether or not it is there yet."""

    def __init__(self, key: str) -> None:
        super().__init__(f"entry-{key}")

    def is_whole(self) -> bool:
        """Whether it is there, with every byte as it was written. Asking counts as using it."""
        try:
            os.utime(self.folder)
            return json.loads((self.folder / MANIFEST).read_bytes()) == folder_digests(self.folder)
        except (OSError, ValueError):
            return False

    def fill(self, built: Path) -> None:
        """Move a finished folder here, unless another process was quicker."""
        (built / MANIFEST).write_text(json.dumps(folder_digests(built)), encoding="utf-8")
        with _exclusively(self.folder.parent):
            if not self.is_whole():
                shutil.rmtree(self.folder, ignore_errors=True)
                built.rename(self.folder)


def _release(lock: FileLock, folder: Path, owner: int) -> None:
    if os.getpid() != owner:  # a forked child that ends must not take its parent's data along
        return
    if folder.name.startswith("scratch"):
        shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _exclusively(root: Path) -> FileLock:
    return FileLock(root / "effselect.lock")


def _trim(root: Path, limit: int) -> int:
    """Remove what killed processes left, and then the least recently used entries down to the limit."""
    with _exclusively(root):
        in_use = {match[1] for path in root.iterdir() if (match := _LEASE.fullmatch(path.name)) and _is_held(path)}
        sizes = {folder: _bytes_in(folder) for folder in _own_folders(root)}
        unused = [folder for folder in sizes if folder.name not in in_use]
        before = total = sum(sizes.values())
        for folder in sorted(unused, key=_last_use):
            if total > limit or not _last_use(folder):
                shutil.rmtree(folder, ignore_errors=True)
                total -= sizes[folder]
        return before - total


def _last_use(folder: Path) -> int:
    """When an entry was last used. 0 for a scratch folder, which nobody will ask for again."""
    with suppress(OSError):
        return folder.stat().st_mtime_ns if folder.name.startswith("entry") else 0
    return 0


def _is_held(lease: Path) -> bool:
    """Whether a running process holds this lock file. If none does, the file is removed."""
    try:
        with FileLock(lease, blocking=False):
            pass
    except (Timeout, PermissionError):
        return True
    lease.unlink(missing_ok=True)
    return False


def _own_folders(root: Path) -> list[Path]:
    return [path for path in root.iterdir() if _OWN_FOLDER.fullmatch(path.name)] if root.is_dir() else []


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # another process may be at work in it
                total += Path(parent, name).stat().st_size
    return total
