"""A user's own model: raw ids to vectors, and with the model's other inputs to predictions.

The graph takes the model's own inputs, and the `vectors` of the distinct raw ids among them. In place of each old id
it gets `first_id` plus that raw id's place in `vectors`. Ids that a model may compare with, such as padding, stay.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from effselect.errors import InputError
from effselect.lookup.table import Lookup
from effselect.serving.cells import SOURCE, Column, cell_text
from effselect.serving.dense import session_of
from effselect.serving.rows import ColumnReader, Rows, as_rows

VECTORS = "vectors"
BLOCK_ROWS = 512
"""Rows that the graph gets at once."""
NO_OLD_ID = -1
EDGE_SALT = np.uint64(0x9E3779B97F4A7C15)
"""An id between two fields of a fused table may be of either. It is also stored under its key XOR this."""
Described = Mapping[str, Any]
_PADDING = object()


def raw_keys(texts: Iterable[str]) -> np.ndarray:
    """As `value_keys`, for any Python text: a user's raw ids are taken as they are."""
    return np.fromiter((xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts), np.uint64)


class KeyedModel:
    """It never changes. `described` is what `run.json` has under `bundle`."""

    def __init__(self, described: Described, lookup: Lookup, graph: bytes) -> None:
        self._inputs, self._columns, self._first_id = described["inputs"], described["columns"], described["first_id"]
        self._lookup, self._session = lookup, session_of(graph)
        self._reader = ColumnReader([column["name"] for column in self._columns])
        vocabularies = described["vocabularies"]
        self._neighbours = [vocabulary["neighbours"] for vocabulary in vocabularies]
        self._old_ids = np.full((len(vocabularies), 1 + max(len(each["old_ids"]) for each in vocabularies)), NO_OLD_ID)
        """By vocabulary and tier. The last column stands for all later tiers."""
        for old_ids, vocabulary in zip(self._old_ids, vocabularies, strict=True):
            old_ids[: len(vocabulary["old_ids"])] = vocabulary["old_ids"]

    def predict(self, rows: Rows) -> np.ndarray:
        return np.concatenate(list(self._reader.mapped(as_rows(rows), self._chunk)), dtype=np.float64)

    def _chunk(self, rows: Sequence[Sequence[Any]], first_row: int) -> np.ndarray:
        starts = range(0, len(rows), BLOCK_ROWS)
        return np.concatenate([self._block(rows[start : start + BLOCK_ROWS], first_row + start) for start in starts])

    def _block(self, rows: Sequence[Sequence[Any]], first_row: int) -> np.ndarray:
        arrays = {name: np.zeros((len(rows), *each["shape"]), each["dtype"]) for name, each in self._inputs.items()}
        distinct: dict[tuple[int, Any], int] = {}
        waiting = []
        for column, cells in zip(self._columns, zip(*rows, strict=True), strict=True):
            array = arrays[column["input"]].reshape(len(rows), -1)[:, column["start"] :]
            parts = zip(column["parts"], _by_part(column, cells, first_row), array.T, strict=False)
            for part, values, target in parts:
                if part is None:
                    target[:] = _numbers(column["name"], values, target.dtype, first_row)
                else:
                    vocabulary, texts = part["vocabulary"], _texts(column["name"], values, first_row)
                    places = [distinct.setdefault((vocabulary, text), len(distinct)) for text in texts]
                    waiting.append((target, places, part["offset"], column["padding"]))
        ids, vectors = self._ids_and_vectors(list(distinct))
        for target, places, offset, padding in waiting:
            found = ids.take(places)
            target[:] = (found if padding is None else np.where(found == NO_OLD_ID, padding, found)) - offset
        try:
            return self._session.run(None, arrays | {VECTORS: vectors})[0]
        except Exception as error:  # onnxruntime's errors have no other base class
            raise InputError(f"The model refuses these rows. Check the numbers that it uses as ids. {error}") from None

    def _ids_and_vectors(self, distinct: Sequence[tuple[int, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """For pairs of a vocabulary and a text, None or padding. Padding gets `NO_OLD_ID`."""
        vocabularies = np.array([vocabulary for vocabulary, _ in distinct])
        is_text = np.array([type(text) is str for _, text in distinct])
        keys = raw_keys(text if type(text) is str else "" for _, text in distinct)
        tiers = self._lookup.tiers(vocabularies, keys) * is_text
        for place in np.flatnonzero(is_text & (tiers == 0)).tolist() if any(self._neighbours) else ():
            # Where the fields of a fused table begin is known only from the ids that were seen.
            others = np.array(self._neighbours[vocabularies[place]], np.int64)
            if len(others) and (found := self._lookup.tiers(others, keys[place] ^ EDGE_SALT)).any():
                keys[place] ^= EDGE_SALT
                vocabularies[place], tiers[place] = others[found.argmax()], found.max()
        old_ids = self._old_ids[vocabularies, np.minimum(tiers, self._old_ids.shape[1] - 1)]
        ids = np.where(old_ids == NO_OLD_ID, self._first_id + np.arange(len(keys)), old_ids)
        ids[[text is _PADDING for _, text in distinct]] = NO_OLD_ID
        return ids, self._lookup.vectors(vocabularies, keys)


def _by_part(column: Described, cells: Sequence[Any], first_row: int) -> Iterable[Sequence[Any]]:
    """The cells as they are, or those of lists by their place, with any padding."""
    if not column["is_list"]:
        return [cells]
    length, may_be_shorter, lists = len(column["parts"]), column["padding"] is not None, []
    for row, cell in enumerate(cells, first_row):
        values = np.ravel(cell).tolist() if isinstance(cell, np.ndarray) else cell
        if isinstance(values, str) and values and length > 1:
            raise _refusal(column["name"], row, "a text, where a list belongs. Give a list, even of one value.")
        if not isinstance(values, list | tuple):
            values = [] if cell_text(values) == "" else [values]
        values = list(values)
        if len(values) > length or (len(values) < length and not may_be_shorter):
            wanted = f"at most {length}" if may_be_shorter else str(length)
            raise _refusal(column["name"], row, f"{len(values)} values. Give a list of {wanted}.")
        padding = [_PADDING] * (length - len(values))
        lists.append(padding + values if column["pads_left"] else values + padding)
    return zip(*lists, strict=True)


def _texts(name: str, cells: Sequence[Any], first_row: int) -> Sequence[Any]:
    if set(map(type, cells)) == {str}:
        return cells
    return [str(cell) if type(cell) is int else _text(name, cell, row) for row, cell in enumerate(cells, first_row)]


def _text(name: str, cell: Any, row: int) -> Any:
    """None for a missing value, which gets the unknown row."""
    if cell is _PADDING:
        return cell
    if isinstance(cell, float | np.floating) and cell.is_integer():  # as from a column of pandas with missing values
        Column(name, [cell], row).require_exact()
        return str(int(cell))
    if (text := cell_text(cell)) is None:
        raise _refusal(name, row, f"a {type(cell).__name__}, where one raw id belongs. Give a text or an integer.")
    return text if text or isinstance(cell, str) else None


def _numbers(name: str, cells: Sequence[Any], dtype: np.dtype[Any], first_row: int) -> list[Any]:
    numbers = []
    for row, cell in enumerate(cells, first_row):
        try:
            number = float(cell)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise _refusal(name, row, f"{cell!r:.60}. Give a finite number, as the model was given.")
        if dtype.kind != "f":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            number = int(cell) if isinstance(cell, int | np.integer) else number
            if number % 1 or not low <= number <= high:
                raise _refusal(name, row, f"{cell!r:.60}. Give a whole number from {low} to {high}.")
        numbers.append(number)
    return numbers


def _refusal(name: str, row: int, problem: str) -> InputError:
    return InputError(f"{SOURCE}, row {row + 1}: column {name!r} holds {problem}")
