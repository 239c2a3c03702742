"""Where a run is made. Nothing appears at its place until it is whole."""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from effselect import ranks
from effselect.errors import EffselectError, InputError, RankError, require
from effselect.files import expanded, flush, replacing
from effselect.forks import require_polars
from effselect.options import flag
from effselect.runs.inputs import file_digests, inherited_digests
from effselect.runs.record import (
    INPUTS,
    OWN_FILES,
    PREDICTING_KINDS,
    REPORT,
    JsonObject,
    NewerFormatError,
    kind_of,
    listed_files,
    resembles_a_run,
)
from effselect.runs.snapshot import PREVIOUS, checked_snapshot, workspace_of
from effselect.system import exchange, release_freed_memory

logger = logging.getLogger(__name__)

EARLIER_RUNS = ("previous", "vocabulary", "base")
"""The options that name a run to start from."""
# These may differ between machines.
LOCAL_SETTINGS = ("device", "precision", *EARLIER_RUNS)
DESKTOP_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


class Workspace:
    """A hidden folder beside `out`, which outlives an interrupted job so that the job can go on."""

    def __init__(self, out: Path, kind: str, settings: JsonObject, overwrite: bool) -> None:
        self.kind = kind
        self.out, self.settings, self._overwrite = out, settings, overwrite
        self.folder = workspace_of(out)
        self.stages = self.folder / "stages"
        """Finished stages and epochs."""
        self.seconds: dict[str, float] = {}
        self.input_digests: set[str] = set()
        """What the run will recognise its input files by."""
        self._is_resumed = False

    def holds(self, fingerprint: str | None = None) -> bool:
        """Whether `out` is this very run already. Anything else there that must not be replaced is refused."""
        return ranks.on_first(lambda: self._holds(fingerprint))

    def published(self) -> Path:
        """`out`, which only the first rank is sure to see."""
        if not ranks.is_first():
            raise ranks.NothingLeftError
        return self.out

    def _holds(self, fingerprint: str | None = None) -> bool:
        out = self.out
        require(out.is_dir() or not out.exists(), f"--out {out} is a file. Name a new folder.")
        names = {path.name for path in out.glob("*")} - set(DESKTOP_FILES)
        if not names:
            return False
        require(resembles_a_run(out), f"--out {out} is not a run, and is never overwritten. Name a new folder.")
        kind = kind_of(out)
        require(
            kind in (None, self.kind),
            f"--out {out} was written by {kind}, and {self.kind} never replaces that. Name another folder.",
        )
        own_files: set[str] = set()
        try:
            record = checked_snapshot(out).record
            is_same = record["settings"] == self.settings and fingerprint in (None, record["fingerprint"])
            own_files = set(record["files"])
            if is_same and (REPORT in names or kind == "export" or not self._overwrite):
                return True
        except InputError as error:
            if isinstance(error, NewerFormatError) or not self._overwrite:
                raise
            own_files = listed_files(out)
        require(
            self._overwrite,
            f"--out {out} holds a run of other data or settings. Add --overwrite to replace it.",
        )
        foreign = sorted(names - set(OWN_FILES) - own_files)
        require(
            not foreign,
            f"Replacing {out} would delete what is no part of that run. Move {', '.join(foreign)} away.",
        )
        return False

    def resume(self, identity: JsonObject) -> None:
        """Keep the stages of an interrupted job only if it had the same settings and identity."""
        ranks.require_same(identity)
        ranks.on_first(lambda: self._resume(identity))

    def _resume(self, identity: JsonObject) -> None:
        deciding = {name: value for name, value in self.settings.items() if name != "show_values"}
        path, text = self.stages / "job.json", json.dumps([deciding, identity], sort_keys=True)
        self._is_resumed = True
        if path.exists() and path.read_text(encoding="utf-8") == text:
            logger.info("Going on from the interrupted run's last finished stage.")
            if (self.stages / "seconds.json").exists():
                self.seconds = json.loads((self.stages / "seconds.json").read_bytes()) | self.seconds
            for partial in self.stages.rglob(".*"):
                partial.unlink()
            return
        if path.exists():
            logger.info("Starting afresh: the interrupted job at this --out had other data or settings.")
        _remove(self.stages)
        self.stages.mkdir()
        with replacing(path) as partial:
            partial.write_text(text, encoding="utf-8")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the block's time to the stage's."""
        require_polars(self.kind)
        started = time.perf_counter()
        yield
        release_freed_memory()
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started
        if self._is_resumed:
            with replacing(self.stages / "seconds.json") as partial:
                partial.write_text(json.dumps(self.seconds), encoding="utf-8")

    @contextmanager
    def publishing(self, fingerprint: str) -> Iterator[Path]:
        """Yield a new folder, which becomes `out` if the block succeeds."""
        draft = self.folder / "draft"
        _remove(draft)
        draft.mkdir()
        if self.input_digests:
            (draft / INPUTS).write_text(json.dumps(sorted(self.input_digests)), encoding="utf-8")
        yield draft
        for path in draft.iterdir():
            flush(path)
        self._holds(fingerprint)  # files may have been put there while the job ran
        if not self.out.exists():
            draft.rename(self.out)
        elif not exchange(draft, self.out):
            self.out.rename(self.folder / PREVIOUS)
            try:
                draft.rename(self.out)
            finally:
                self.restore_previous()

    def restore_previous(self) -> None:
        """Undo a replacement that stopped between its two renames."""
        if (self.folder / PREVIOUS).exists() and not self.out.exists():
            (self.folder / PREVIOUS).rename(self.out)
        _remove(self.folder / PREVIOUS)


@contextmanager
def claim(
    out: Path, kind: str, settings: JsonObject, inputs: Sequence[Path], *, overwrite: bool
) -> Iterator[Workspace]:
    """Be the only job aimed at `out`. The workspace stays only where repeating the job can use it."""
    shared = {flag(name): value for name, value in settings.items() if name not in LOCAL_SETTINGS}
    ranks.require_same({"the command": kind, **shared})
    with ExitStack() as stack:
        workspaces = [Workspace(out.absolute(), kind, settings, overwrite)]
        ranks.on_first(lambda: workspaces.append(stack.enter_context(_claimed(out, kind, settings, inputs, overwrite))))
        yield workspaces[-1]


@contextmanager
def _claimed(
    out: Path, kind: str, settings: JsonObject, inputs: Sequence[Path], overwrite: bool
) -> Iterator[Workspace]:
    out = Path(os.path.realpath(expanded(out)))
    require(not out.is_symlink(), f"--out {out} is a loop of links. Name another folder.")
    for path in inputs:
        require(
            not path.resolve().is_relative_to(out),
            f"--out {out} holds the input {path}. Name another folder.",
        )
    require(
        not Path.cwd().is_relative_to(out) and not os.path.ismount(out),
        f"--out {out} is the working folder or a mount point, which cannot be replaced. Name a folder inside it.",
    )
    workspace = Workspace(out, kind, settings, overwrite)
    if kind in PREDICTING_KINDS:
        earlier = filter(None, map(settings.get, EARLIER_RUNS))
        workspace.input_digests = file_digests(inputs).union(*map(inherited_digests, earlier))
    try:
        workspace.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(workspace.folder / "lock", blocking=False).acquire()
    except Timeout:
        raise InputError(f"Another job is writing to {out}. Wait for it, or name another --out.") from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{out.parent} cannot be written to: {error.strerror}. Name another --out.") from None
    with lock:
        was_interrupted = workspace.stages.exists()
        try:
            workspace.restore_previous()
            workspace._holds()
            yield workspace
        except RankError:
            raise
        except EffselectError as error:
            # A mistyped command must not cost an interrupted job its stages.
            if not (was_interrupted and isinstance(error, InputError)):
                _remove(workspace.folder)
            raise
        _remove(workspace.folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
