"""`run.json`: what a run did, and the checksums that tie its files together."""

import hashlib
import json
from pathlib import Path
from typing import Any

from effselect.errors import InputError, require

FORMAT = 2
"""The newest that can be read."""
RECORD = "run.json"
SCHEMA = "schema.json"
VOCABULARY = "vocabulary.parquet"
SCORES = "scores.parquet"
MODEL = "model.safetensors"
LOOKUP = "lookup.safetensors"
FULL_MODEL = "full_model.safetensors"
FULL_VOCABULARY = "full_vocabulary.parquet"
EVIDENCE = "evidence.parquet"
LEARNED = "learned.parquet"
INTERACTIONS = "interactions.parquet"
RESULTS = "results.csv"
INPUTS = "inputs.json"
REPORT = "report.html"
CONFIG = "effselect.toml"
# People move the report and edit the options; nothing is computed from either.
UNCHECKED_FILES = (REPORT, CONFIG)
OWN_FILES = (
    RECORD,
    SCHEMA,
    VOCABULARY,
    SCORES,
    MODEL,
    LOOKUP,
    FULL_MODEL,
    FULL_VOCABULARY,
    EVIDENCE,
    LEARNED,
    INTERACTIONS,
    RESULTS,
    INPUTS,
    *UNCHECKED_FILES,
)
PREDICTING_KINDS = ("select", "interactions", "compress")
REMEDY = "Restore the run from a copy, or make it again with --overwrite."

JsonObject = dict[str, Any]


class NewerFormatError(InputError):
    """The run was written by a later release."""


def format_of(kind: str) -> int:
    """The oldest that can hold such a run, so that as many releases as possible open it."""
    return 2 if kind == "compress" else 1


def seal(folder: Path, record: JsonObject) -> None:
    """Write `run.json`, once the folder's other files are complete."""
    files = {path.name: _digest(path) for path in sorted(folder.iterdir()) if path.name not in UNCHECKED_FILES}
    sealed = {"format": format_of(record["kind"]), **record, "files": files}
    text = json.dumps(sealed | {"checksum": checksum(sealed)}, indent=1, allow_nan=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8")


def parse_record(content: bytes, path: Path) -> JsonObject:
    """The record, if `content` is as it was written to `path`."""
    try:
        record = json.loads(content)
        is_newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a record of effselect's. {REMEDY}") from None
    if is_newer:
        raise NewerFormatError(
            f"{path} has format {record['format']}, and this version reads up to {FORMAT}. Upgrade effselect."
        )
    require(record.pop("checksum", None) == checksum(record), f"{path} was changed or is damaged. {REMEDY}")
    return record


def resembles_a_run(folder: Path) -> bool:
    """Whether effselect wrote this folder, whatever has befallen it since."""
    try:
        return {"format", "kind", "settings"} <= json.loads((folder / RECORD).read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return (folder / CONFIG).is_file() and (folder / REPORT).is_file()


def kind_of(folder: Path) -> str | None:
    """The command that wrote the folder, unless its record is past reading."""
    try:
        return json.loads((folder / RECORD).read_bytes())["kind"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def listed_files(folder: Path) -> set[str]:
    """Those that a damaged run says are its own, unless its record is past reading."""
    try:
        return set(json.loads((folder / RECORD).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(record: JsonObject) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
