"""The data files that a path or a glob stands for, without what their writers leave beside them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from effselect.errors import InputError, require
from effselect.reading.formats.data_files import DataFile
from effselect.reading.formats.delta import DeltaTable, logged_table
from effselect.reading.formats.suffixes import first_lines, format_of, has_rows

# Hadoop's rule, which spares a partition whose key starts with `_`.
_HIDDEN = re.compile(r"\.|_[^=]*$")
_SIDE_FILE = re.compile(
    r"""
    .*(\.(crc|md5|sha1|sha256|pbtxt|avsc|md|ya?ml|toml|ini|manifest|metadata|done|success)|_\$folder\$|:zone\.identifier)
    | (readme|license|success)(\.txt)?
    | (schema|metadata|manifest|dataset_info)(\.json)?
    | thumbs\.db
    | ~\$.*
    """,
    re.VERBOSE | re.IGNORECASE,
)


class FileFinder:
    """Reads each Delta log once, so that all of a table's files come from one version."""

    def __init__(self) -> None:
        self._logged_table: Callable[[Path], DeltaTable | None] = cache(logged_table)

    def files(self, named: Path, matches: Sequence[Path]) -> list[DataFile]:
        """The files in `matches`, which are what the user's `named` stands for."""
        # `**` matches a folder as well as the files in it.
        found = {file.path: file for match in matches for file in self._files_in(match, named)}
        files = [found[path] for path in in_natural_order(found)]
        for path in found:
            require(path.exists(), f"{path} is missing. Copy the whole of {named} again.")
            require(path.is_file(), f"{path} is no regular file. Data is read more than once, so save it first.")
            try:
                path.open("rb").close()
            except OSError as error:
                raise InputError(f"{path} cannot be opened: {error.strerror}.") from None
        return files

    def _files_in(self, path: Path, named: Path) -> list[DataFile]:
        is_folder, absolute = path.is_dir(), Path(os.path.abspath(path))  # noqa: PTH100
        if is_folder or path.suffix == ".parquet":
            folders = (absolute, *absolute.parents) if is_folder else absolute.parents
            if table := next(filter(None, map(self._logged_table, folders)), None):
                return [
                    replace(file, unlisted=DataFile.found(file.path, named).unlisted)
                    for file in table.live_files(absolute)
                ]
        if not is_folder:
            return [DataFile.found(path, named)]
        if (path / "run.json").is_file() and (path / "effselect.toml").is_file():
            return []  # a run that was written inside the data's folder
        return [file for child in children(path) for file in self._files_in(child, named)]


def children(folder: Path) -> list[Path]:
    """What a folder holds, apart from hidden and side files."""
    return in_natural_order(path for path in folder.iterdir() if not (_HIDDEN.match(path.name) or _is_side_file(path)))


def glob_matches(pattern: Path) -> list[Path]:
    """A wildcard matches no hidden file or folder, such as `_temporary`, unless the pattern starts as its name does."""

    def is_asked_for(name: str) -> bool:
        return any(part[0] == name[0] and fnmatch(name, part) for part in pattern.parts)

    matches = [Path(match) for match in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    require(bool(matches), f"There is no file, folder or match for {str(pattern)!r}.")
    return [
        match
        for match in matches
        if not _is_side_file(match) and all(is_asked_for(name) for name in match.parts if _HIDDEN.match(name))
    ]


def empty_parts(paths: Sequence[Path]) -> set[Path]:
    """The files without rows, as of Spark's idle tasks. If all are empty, none is named, so that they are refused."""
    if len(paths) < 2:
        return set()
    texts = {path: first_lines(path) for path in paths if format_of(path) in ("text", "JSON Lines")}
    # A lone line could be a row, unless it is the header of another file.
    headers = {lines[0] for path, lines in texts.items() if len(lines) > 1 and format_of(path) == "text"}
    empty = {path for path, lines in texts.items() if not lines or (len(lines) == 1 and lines[0] in headers)}
    empty |= {path for path in paths if path not in texts and not has_rows(path)}
    return empty if len(empty) < len(paths) else set()


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """part-2 comes before part-10."""

    def key(path: Path) -> list[list[str | int]]:
        return [[int(run) if n % 2 else run for n, run in enumerate(re.split("([0-9]+)", name))] for name in path.parts]

    return sorted(paths, key=key)


def _is_side_file(path: Path) -> bool:
    return _SIDE_FILE.fullmatch(path.name) is not None and not path.is_dir()
