"""Lists as programs print them: `[3, 14]`, `['a', 'b']`, `(3, 14)`, NumPy's `[3 14]` and Postgres's `{a,b}`."""

import ast
import json
from contextlib import suppress

import numpy as np
import polars as pl

from effselect.reading.cells.chunks import Chunk
from effselect.reading.cells.texts import Texts

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PLAIN_ARRAY = r"^(?:[\s\d.eE+-]|nan|None|True|False)*$"
_NULLS = ["None", "null", "NULL", "nan", "NaN", "<NA>"]
# A colon between braces marks a JSON object. In a tuple, NumPy's scalars are printed with brackets of their own.
BRACKETED = (
    rf"^(?:\[(?:{_QUOTED}|[^\[\]])*\]|\((?:{_QUOTED}|np\.\w+\([^()]*\)|[^()])*\)|\{{(?:{_QUOTED}|[^{{}}:])*\}})$"
)


def list_elements(chunk: Chunk, name: str, separator: str | None) -> tuple[Texts, np.ndarray]:
    """The elements of all cells, and how many each has. Cells without brackets are cut at `separator`."""
    cells = chunk.columns[name].texts.values().to_series().fill_null("[]")
    is_bracketed = cells.str.contains(BRACKETED)
    if separator is None and not is_bracketed.all():
        fix = f"Name what joins its elements, as in --multi-valued '{name}=|'."
        raise chunk.refusal(name, (~is_bracketed).arg_true()[0], f"which is no list. {fix}")
    if len(cut_short := (is_bracketed & cells.str.contains(r"[\d'],? \.\.\.,?\s+[\d'-]")).arg_true()):
        raise chunk.refusal(name, cut_short[0], "a list that was printed with '...' for its middle. Save it whole.")
    inner = pl.col("cells").str.slice(1).str.head(-1).str.replace_all(rf"np\.\w+\(({_QUOTED}|[^)]*)\)", "$1")
    # Only NumPy parts elements with spaces alone, and it puts text in quotes.
    numbers = inner.str.replace_all(r"(\d)\.(\s|$)", "$1 ").str.extract_all(r"\S+")
    others = inner.str.extract_all(rf"{_QUOTED}|[^,\s][^,]*")
    listed = pl.when(inner.str.contains(_PLAIN_ARRAY)).then(numbers).otherwise(others)
    lists = cells.to_frame("cells").select(listed).to_series()
    if separator is not None:
        lists = lists.zip_with(is_bracketed, cells.str.split(separator))
    lengths = lists.list.len().to_numpy().astype(np.int64)
    elements = lists.filter(pl.Series(lengths > 0)).explode()
    as_printed = pl.Series(is_bracketed.to_numpy().repeat(lengths))
    return Texts.from_series(_unquoted(elements).zip_with(as_printed, elements)), lengths


def _unquoted(elements: pl.Series) -> pl.Series:
    is_quoted = elements.str.contains(rf"^(?:{_QUOTED})$")
    texts = elements.str.slice(1).str.head(-1).zip_with(is_quoted, elements.replace(_NULLS, ""))
    escaped = (is_quoted & elements.str.contains("\\", literal=True)).arg_true()
    return texts.scatter(escaped, list(map(_unescaped, elements.gather(escaped)))) if len(escaped) else texts


def _unescaped(quoted: str) -> str:
    """By JSON's rules or Python's, which differ for `\\/` and for emoji."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(quoted).encode().decode()
    return quoted[1:-1]
