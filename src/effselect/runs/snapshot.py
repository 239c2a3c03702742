"""A run's files as they were at one moment, whatever becomes of the folder afterwards."""

import hashlib
import os
import weakref
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from effselect.errors import InputError, require
from effselect.files import expanded
from effselect.reading.schema import Schema
from effselect.runs.record import RECORD, REMEDY, SCHEMA, UNCHECKED_FILES, parse_record

PREVIOUS = "previous"
"""Where, in the workspace, a run lies between the two renames that replace it."""
# Files up to this size are held in memory, so that a server with many small runs does not run out of descriptors.
SMALL_FILE_BYTES = 1 << 18
BLOCK_BYTES = 1 << 20
# An attempt only opens files, which is far quicker than publishing a run. Two in a row rarely fail.
ATTEMPTS = 100


def workspace_of(out: Path) -> Path:
    """The hidden folder in which the run at `out` is made."""
    return out.parent / f".{out.name}.effselect"


class OpenFile:
    """A file that stays readable after it is renamed or removed.

    Reads name their position, since threads and forked processes share a descriptor's own.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False
        self.status = os.fstat(self._descriptor)
        self._content: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_content": self.read()}

    def close_if_small(self) -> None:
        if self.status.st_size <= SMALL_FILE_BYTES:
            self._content = self.read()
            self._close()

    def read(self) -> bytes:
        return self._content if self._content is not None else b"".join(self.blocks(max(self.status.st_size, 1)))

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        if self._content is not None:
            yield self._content
            return
        position = 0
        while block := os.pread(self._descriptor, size, position):
            position += len(block)
            yield block


class Snapshot:
    """Every file of the run in a folder, opened together. Checksums are taken of these very files."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        for _ in range(ATTEMPTS):
            self.path = expanded(folder).resolve()
            if self._open():
                for file in self.files.values():
                    file.close_if_small()
                return
        raise InputError(f"{self.path} is not a run: it has no {RECORD}. Name the folder that --out was given.")

    def _open(self) -> bool:
        """False where there is no run, or where another took its place meanwhile."""
        place = self._place()
        if not (record := _opened(place / RECORD)):
            return False
        self.record = parse_record(record.read(), self.path / RECORD)
        self.files = {RECORD: record}
        try:
            for name in self.record["files"]:
                file = _opened(place / name) if (place / name).parent == place else None
                if file is None:
                    raise InputError(f"{self.path / name} is missing. {REMEDY}")
                self.files[name] = file
            for name in UNCHECKED_FILES:
                with suppress(PermissionError):
                    self.files |= {name: file} if (file := _opened(place / name)) else {}
            self.schema = Schema.load(place / SCHEMA) if SCHEMA in self.files else None
        except InputError:
            if self._is_still_at(place):
                raise
            return False
        return self._is_still_at(place)

    def _place(self) -> Path:
        return self.path if self.path.exists() else workspace_of(self.path) / PREVIOUS

    def _is_still_at(self, place: Path) -> bool:
        """The record is open, so no new file can have been given its inode."""
        try:
            return self._place() == place and os.path.samestat((place / RECORD).stat(), self.files[RECORD].status)
        except FileNotFoundError:
            return False

    def check(self, skipped: Container[str] = ()) -> None:
        """Refuse the run unless its files are as they were written. `read` checks too, so its files may be skipped."""
        for name in self.record["files"]:
            if name not in skipped:
                digest = hashlib.sha256()
                for block in self.files[name].blocks():
                    digest.update(block)
                self._require_digest(name, digest.hexdigest())

    def read(self, name: str) -> bytes:
        require(name in self.files, f"{self.path} has no {name}.")
        content = self.files[name].read()
        if name in self.record["files"]:
            self._require_digest(name, hashlib.sha256(content).hexdigest())
        return content

    def copy_to(self, folder: Path) -> None:
        for name, file in self.files.items():
            with (folder / name).open("wb") as copy:
                copy.writelines(file.blocks())

    def _require_digest(self, name: str, digest: str) -> None:
        require(
            digest == self.record["files"][name], f"{self.path / name} is damaged or comes from another run. {REMEDY}"
        )


def checked_snapshot(folder: Path) -> Snapshot:
    snapshot = Snapshot(folder)
    snapshot.check()
    return snapshot


def _opened(path: Path) -> OpenFile | None:
    with suppress(FileNotFoundError):
        return OpenFile(path) if path.is_file() else None
    return None
