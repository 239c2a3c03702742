"""`--json`: a command's outcome as the only thing on standard output, however the command ends."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from effselect import ranks

if TYPE_CHECKING:
    import polars as pl

    from effselect.jobs.inspect import Inspection
    from effselect.runs.result import Result

FLAG = "--json"
STATUSES = {0: "done", 1: "failed", 2: "refused", 3: "gate_missed", 130: "interrupted"}
# The keys of run.json that only effselect itself reads.
INTERNAL_KEYS = {"format", "files", "fingerprint", "layout", "days", "data_digest", "history", "deliveries"}
CHANGES = ("entered", "left", "stayed", "moved")
_entries: dict[str, Any] = {}


def add(entries: Mapping[str, Any]) -> None:
    _entries.update(entries)


def clear() -> None:
    _entries.clear()


@contextmanager
def printed_if_asked() -> Iterator[None]:
    """The flag is looked for here, and not by the parser, so that a mistyped command has an outcome too."""
    words = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    if FLAG not in words or "--help" in words:
        yield
        return
    status = 0
    clear()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as ending:
        status = int(ending.code or 0)
        if usage_message := getattr(ending.__context__, "format_message", None):
            add({"error": usage_message()})
        raise
    except Exception as error:
        status = 1
        add({"error": f"{type(error).__name__}: {error}"})
        raise
    finally:
        if not ranks.is_launched() or os.environ["RANK"] == "0":
            command = next((word for word in words if not word.startswith("-")), None)
            opening = {"command": command, "status": STATUSES.get(status, "failed"), "exit_status": status}
            print(json.dumps(opening | _entries), flush=True)


def of_result(result: "Result") -> dict[str, Any]:
    from effselect.runs.record_types import TrainingRecord
    from effselect.runs.summary import caveats

    entries: dict[str, Any] = {"out": str(result.path)}
    if isinstance(result.typed_record, TrainingRecord):
        entries |= {"report": str(result.report), "caveats": caveats(result.typed_record)}
    return entries | {key: value for key, value in result.record.items() if key not in INTERNAL_KEYS}


def of_inspection(inspection: "Inspection") -> dict[str, Any]:
    return {
        **{name: getattr(inspection, name).to_dicts() for name in ("columns", "splits", "targets")},
        **{name: getattr(inspection, name) for name in ("split", "time", "options")},
        "doubts": [doubt._asdict() for doubt in inspection.doubts],
    }


def of_diff(changes: "pl.DataFrame", limit: int) -> dict[str, Any]:
    """The counts in all and by field, and up to `limit` of each field's values that entered and left."""
    fields = {}
    for (field,), of_field in changes.group_by("field", maintain_order=True):
        values = {kind: of_field.filter(change=kind)["value"] for kind in CHANGES}
        listed = {f"{kind}_values": values[kind].head(limit).to_list() for kind in CHANGES[:2]}
        fields[field] = {kind: len(values[kind]) for kind in CHANGES} | listed
    return {"changes": {kind: changes.filter(change=kind).height for kind in CHANGES}, "fields": fields}
