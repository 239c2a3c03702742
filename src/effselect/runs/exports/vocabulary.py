"""The vocabulary as plain JSON files, which every export carries."""

import json
import re
from pathlib import Path
from typing import Any

from effselect.runs.record import SCHEMA, JsonObject
from effselect.runs.run import Run


def value_rows(run: Run) -> dict[str, dict[str, int]]:
    """Per vocabulary, each kept value's row. The missing value is the empty text, which no other value can be."""
    rows: dict[str, dict[str, int]] = {name: {} for name in run.layout.vocabularies}
    for field, value, row in (
        run.vocabulary.select("field", "value", "row").sort("row", maintain_order=True).iter_rows()
    ):
        rows[field][value or ""] = row
    return rows


def write_vocabulary(run: Run, folder: Path) -> JsonObject:
    """Write the schema and a file per vocabulary, and return what describes them."""
    (folder / SCHEMA).write_bytes(run.file(SCHEMA).read())
    layout, described = run.layout, {}
    for number, (name, rows) in enumerate(value_rows(run).items()):
        # Numbered, since names may differ only in case or in what a file name cannot hold.
        file = f"vocabulary-{number}-{plain_name(name)[:60]}.json"
        write_json(folder / file, rows)
        described[name] = {
            "file": file,
            "values": layout.values[number],
            "hashed": layout.hashed[number],
            "first_table_row": int(layout.starts[number]),
        }
    return described


def plain_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
