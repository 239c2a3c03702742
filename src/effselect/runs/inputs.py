"""`inputs.json`: how a run recognises the files that it was made from, so that no output replaces one."""

import json
import os
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from effselect.errors import InputError
from effselect.files import expanded
from effselect.reading.options import as_sources
from effselect.runs.record import CONFIG, INPUTS
from effselect.runs.snapshot import Snapshot

# A file's size and its two ends tell it from others, without a second pass over the data.
END_BYTES = 1 << 14


def file_digests(paths: Iterable[Path]) -> set[str]:
    """Two for each file: that of its path finds it once it has changed, and that of its content once it has moved."""
    digests = set()
    for path in filter(Path.is_file, paths):
        digests.add(xxhash.xxh3_64_hexdigest(bytes(path.resolve())))
        with suppress(OSError), path.open("rb") as file:
            start, size = file.read(END_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(size - END_BYTES, 0))
            if size:
                digests.add(xxhash.xxh3_64_hexdigest(start + file.read(), seed=size))
    return digests


def recorded_digests(run: Snapshot) -> set[str]:
    return set(json.loads(run.read(INPUTS))) if INPUTS in run.files else set()


def named_sources(run: Snapshot) -> dict[str, list[str]]:
    """`data`, `valid` and `test`, as far as the run's TOML file, which users may edit or remove, names them."""
    try:
        stored = tomllib.loads(run.read(CONFIG).decode("utf-8-sig"))
    except ValueError:
        return {}
    return {
        name: [str(run.path / expanded(str(source))) for source in as_sources(stored[name])]
        for name in ("data", "valid", "test")
        if name in stored
    }


def named_files(run: Snapshot) -> list[Path]:
    """The files that those sources stand for today. A run without `inputs.json` knows of no others."""
    # They load Polars, which saving a user's compressed model does without.
    from effselect.reading.presets.catalog import PRESETS
    from effselect.reading.sources import expand, files_behind

    files, preset = [], PRESETS.get(run.record["settings"].get("preset") or "")
    for sources in named_sources(run).values():
        for source in sources:
            for split in ("train", "valid", "test") if preset else ("train",):
                with suppress(InputError, OSError):
                    files += files_behind(expand(source, preset, split), preset)
    return files


def inherited_digests(folder: str) -> set[str]:
    """Those of the files behind an earlier run, which a new one builds on."""
    with suppress(InputError):
        run = Snapshot(folder)
        return recorded_digests(run) or file_digests(named_files(run))
    return set()
