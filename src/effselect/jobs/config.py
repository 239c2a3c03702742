"""Options in a TOML file."""

import glob
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from effselect.errors import InputError, require
from effselect.files import expanded
from effselect.jobs.options import ARGUMENTS
from effselect.options import PLACE, SOURCES, Given, Option, checked, options_of
from effselect.reading.options import Data, as_sources

_TRAINING_COMMANDS = ("interactions", "study", "compare", "compress", "select")


def with_config(command: str, arguments: Mapping[str, Any]) -> Given:
    """The options that are set, checked. Those given directly win over those in the file that `config` names."""
    known = options_of(ARGUMENTS[command])
    given = checked(arguments, known)
    if not (config := given.pop("config", None)):
        return given
    # inspect takes the data options from the file of any command that trains.
    writers = (*_TRAINING_COMMANDS, command) if command == "inspect" else (command,)
    keys = {name: option for writer in writers for name, option in options_of(ARGUMENTS[writer]).items()}
    del keys["config"]
    return {name: value for name, value in _read(Path(config), keys).items() if name in known} | given


def write_config(path: Path, command: str, options: Mapping[str, Any]) -> None:
    """Write the file that repeats a job from any folder. Tables in memory are left for the caller to give."""
    known, entries = options_of(ARGUMENTS[command]), {}
    heading = f"# effselect {command} --config {path.name} [--out ANOTHER_FOLDER]\n"
    for name, value in options.items():
        if known[name].kind is SOURCES:
            sources, value = as_sources(value), absolute_sources(value)
            if sources and not value:
                heading += f"# `{name}` was a table in memory. Give it again.\n"
        if value not in (None, []):
            entries[name.replace("_", "-")] = value
    path.write_text(heading + tomli_w.dumps(entries), encoding="utf-8")


def absolute_sources(data: Data) -> list[str] | None:
    """None unless they are all files, folders or globs."""
    sources = as_sources(data)
    is_files = sources and all(isinstance(source, str) for source in sources)
    return [_source_from(Path.cwd(), source) for source in sources] if is_files else None


def _read(path: Path, known: Mapping[str, Option]) -> dict[str, Any]:
    with toml_entries(path, "--config") as entries:
        stored = {name.replace("-", "_"): value for name, value in entries.items()}
        require(len(stored) == len(entries), "An option is given twice, with '-' and with '_'. Remove one.")
        if "no_retrain" in stored:
            stored["retrain"] = not checked({"retrain": stored.pop("no_retrain")}, known)["retrain"]
        options = checked(stored, known)
        folder = path.absolute().parent
        for name, value in options.items():
            if known[name].kind is PLACE:
                options[name] = str(folder / expanded(value))
            elif known[name].kind is SOURCES:
                sources = as_sources(value)
                require(all(isinstance(source, str) for source in sources), f"{name} takes paths, not {value!r}.")
                options[name] = [_source_from(folder, source) for source in sources]
            elif name == "studies":
                options[name] = [
                    str(folder / expanded(study)) if study.lower().endswith(".toml") else study for study in value
                ]
        return options


@contextmanager
def toml_entries(path: Path, role: str) -> Iterator[dict[str, Any]]:
    """A file's content. Whatever is refused inside the block is refused in the file's name."""
    try:
        yield tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{role} {path} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    except ValueError as error:
        raise InputError(f"{role} {path} is not TOML in UTF-8: {error}.") from None


def _source_from(folder: Path, source: str) -> str:
    """An absolute path or glob. In a glob, brackets in the folder's own name must not become a pattern."""
    path = expanded(source)
    return str(folder / path if (folder / path).exists() else Path(glob.escape(str(folder))) / path)
