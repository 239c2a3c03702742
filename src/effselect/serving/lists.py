"""The elements of a multi-valued field, whether its cells are lists, printed lists or text with a separator."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from effselect.errors import InputError
from effselect.reading.limits import MAX_LIST_LENGTH
from effselect.serving.cells import SPACES, Column, value_of

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_IS_QUOTED = re.compile(_QUOTED)
_PLAIN_ARRAY = re.compile(rf"(?:[{SPACES}\d.eE+-]|nan|None|True|False)*+")
_CUT_SHORT = re.compile(rf"[\d'],? \.\.\.,?[{SPACES}]+[\d'-]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^)]*)\)")
_BARE_POINT = re.compile(rf"(\d)\.(?:[{SPACES}]|\Z)")
_NUMBER = re.compile(f"[^{SPACES}]+")
_ELEMENT = re.compile(rf"{_QUOTED}|[^,{SPACES}][^,]*")
_NULLS = frozenset(("None", "null", "NULL", "nan", "NaN", "<NA>"))
# By its brackets, what a list may not hold outside quotes. A colon between braces marks a JSON object.
_FORBIDDEN = {"[]": re.compile(r"[\[\]]"), "()": re.compile(r"[()]"), "{}": re.compile(r"[{}:]")}
_ENCLOSED = {"[]": _IS_QUOTED, "()": re.compile(rf"{_QUOTED}|np\.\w+\([^()]*\)"), "{}": _IS_QUOTED}


def elements_in(column: Column, separator: str | None, brackets: bool) -> tuple[Sequence[str], list[int]]:
    """The values of all cells, and how many each has. A cell without any holds the missing value."""
    column.require_exact()
    values, lengths = column.values(), column.lengths or [1] * len(column.cells)
    if column.lengths is None or any(isinstance(cell, str) for cell in column.cells):
        values, lengths = _with_texts_cut(column, lengths, separator, brackets)
    if (longest := max(lengths)) > MAX_LIST_LENGTH:
        raise InputError(
            f"{column.place(lengths.index(longest))}: column {column.name!r} holds a list of {longest:,} "
            f"elements; the limit is {MAX_LIST_LENGTH:,}. Keep only the latest ones."
        )
    if all(values) and all(lengths):
        return values, lengths
    ends = zip(accumulate(lengths), lengths, strict=True)
    lists = [[*filter(None, values[end - length : end])] or [""] for end, length in ends]
    return [value for kept in lists for value in kept], list(map(len, lists))


def _with_texts_cut(
    column: Column, lengths: Sequence[int], separator: str | None, brackets: bool
) -> tuple[list[str], list[int]]:
    """A text among lists is read as it would be alone. If nothing says how to cut it, it is one element."""
    lists, printed = [], []
    for cell, end, length in zip(column.cells, accumulate(lengths), lengths, strict=True):
        texts = column.texts[end - length : end]
        if column.lengths is not None and not isinstance(cell, str):
            lists.append(texts)
        elif separator is not None and not brackets:
            lists.append(texts[0].split(separator))
        elif _is_bracketed(text := value_of(texts[0])):
            printed.append((end - 1, text))
            lists.append(_printed_elements(text))
        elif separator is not None:
            lists.append(text.split(separator))
        elif column.lengths is not None or not text:
            lists.append(texts)
        else:
            fix = f"Name what joins its elements, as in --multi-valued '{column.name}=|'."
            raise column.refusal(end - 1, f"which is no list. {fix}")
    for position, text in printed:
        if "..." in text and _CUT_SHORT.search(text):
            raise column.refusal(position, "a list that was printed with '...' for its middle. Save it whole.")
    return [value_of(text) for texts in lists for text in texts], list(map(len, lists))


def _is_bracketed(text: str) -> bool:
    """Whether its quotes can be paired so that nothing forbidden lies outside them.

    One pattern would say so too, but Python's backtracking takes exponential time over it.
    """
    if (ends := text[:1] + text[-1:]) not in _FORBIDDEN:
        return False
    inner, forbidden, enclosed = text[1:-1], _FORBIDDEN[ends], _ENCLOSED[ends]
    starts, reached = [0], -1
    while starts:
        if (start := starts.pop()) <= reached:
            continue
        if not (stop := forbidden.search(inner, start)):
            return True
        reached = stop.start()
        found = (enclosed.match(inner, at) for at in range(start, reached) if inner[at] in "'\"n")
        starts = sorted([*starts, *(match.end() for match in found if match)], reverse=True)
    return False


def _printed_elements(text: str) -> list[str]:
    inner = _NUMPY_SCALAR.sub(r"\1", text[1:-1])
    # Only NumPy parts elements with spaces alone, and it puts text in quotes.
    is_array = _PLAIN_ARRAY.fullmatch(inner)
    elements = _NUMBER.findall(_BARE_POINT.sub(r"\1 ", inner)) if is_array else _ELEMENT.findall(inner)
    return [
        _unquoted(element) if _IS_QUOTED.fullmatch(element) else "" if element in _NULLS else element
        for element in elements
    ]


def _unquoted(quoted: str) -> str:
    """Escapes are read by JSON's rules or Python's, which differ for `\\/` and for emoji."""
    for parse in (json.loads, ast.literal_eval) if "\\" in quoted else ():
        with suppress(ValueError, SyntaxError):
            return parse(quoted).encode().decode()
    return quoted[1:-1]
