"""A bundle's files as they were at one moment, checked against its `run.json`."""

import hashlib
import mmap
import os
import weakref
from pathlib import Path

from effselect.errors import InputError, require
from effselect.lookup.table import Lookup
from effselect.runs.record import LOOKUP, RECORD, SCHEMA, JsonObject, NewerFormatError, checksum, parse_record

FORMAT = 1
GRAPH = "model.onnx"
FILES = (LOOKUP, GRAPH, SCHEMA)
REMEDY = "Copy or export the bundle again."
_BLOCK_BYTES = 1 << 18
# An attempt only opens files, which is far quicker than publishing a bundle. Two in a row rarely fail.
_ATTEMPTS = 100


class BundleFiles:
    """All files are opened together, so that replacing or removing the folder later does not affect them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for attempts_left in reversed(range(_ATTEMPTS)):
            record = _OpenFile(folder / RECORD, "Name the folder that export --to bundle wrote.")
            self.record = _bundle_record(record)
            try:
                self._files = {name: _OpenFile(folder / name, REMEDY) for name in FILES}
            except InputError:
                if record.is_in_place() or not attempts_left:
                    raise
            if record.is_in_place():
                break
        status = self._files[LOOKUP].status
        self._stamp = status.st_size, status.st_mtime_ns
        self.identity = checksum(self.record), status.st_ino, self._stamp
        """Differs between two bundles, and between two copies of one."""

    def read(self, name: str) -> bytes:
        file = self._files.get(name) or _OpenFile(self.folder / name, REMEDY)
        content = file.read()
        self._require_digest(name, hashlib.sha256(content).hexdigest())
        return content

    def lookup(self) -> Lookup:
        file = self._files[LOOKUP]
        self._require_digest(LOOKUP, file.digest())
        return Lookup(mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ), str(file.path), is_checked=True)

    def require_unchanged(self) -> None:
        """Writing into a mapped file, as `cp` does, would mix two models or end the process with a bus error."""
        file = self._files[LOOKUP]
        status = os.fstat(file.descriptor)
        if (stamp := (status.st_size, status.st_mtime_ns)) != self._stamp:
            require(
                file.digest() == self.record["files"][LOOKUP],
                f"{file.path} was written to while it was being served. Call reload(), and from now on rename a new "
                "folder into place instead of copying over this one.",
            )
            self._stamp = stamp

    def _require_digest(self, name: str, digest: str) -> None:
        require(
            digest == self.record["files"].get(name),
            f"{self.folder / name} is damaged or comes from another bundle. {REMEDY}",
        )


class _OpenFile:
    """Reads name their position, since threads and forked processes share a descriptor's own."""

    def __init__(self, path: Path, remedy: str) -> None:
        self.path = path
        require(path.is_file(), f"{path} is missing. {remedy}")
        try:
            self.descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.status = os.fstat(self.descriptor)

    def is_in_place(self) -> bool:
        """It is open, so no new file can have been given its inode."""
        try:
            return os.path.samestat(self.path.stat(), self.status)
        except FileNotFoundError:
            return False

    def read(self) -> bytes:
        return os.pread(self.descriptor, self.status.st_size, 0)

    def digest(self) -> str:
        """Read past any mapping, so that the process holds only the pages which its requests need."""
        digest, position = hashlib.sha256(), 0
        while block := os.pread(self.descriptor, _BLOCK_BYTES, position):
            digest.update(block)
            position += len(block)
        return digest.hexdigest()


def _bundle_record(file: _OpenFile) -> JsonObject:
    try:
        record = parse_record(file.read(), file.path)
    except NewerFormatError:
        raise
    except InputError:
        raise InputError(f"{file.path} was changed or is damaged. {REMEDY}") from None
    require("bundle" in record, f"{file.path.parent} is no bundle. Make one with: effselect export RUN --to bundle")
    if (found := record["bundle"]["format"]) > FORMAT:
        raise NewerFormatError(
            f"{file.path} has bundle format {found}, and this version reads up to {FORMAT}. Upgrade effselect."
        )
    return record
