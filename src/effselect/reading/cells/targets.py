"""The columns that say how much a row counts and what it should predict."""

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.cells.numbers import BLANK, numbers_in, parse_numbers
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.transforms import ids_in
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.schema import Schema, TargetRule

_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_LABEL_FIX = (
    "Labels are 0/1, -1/1, true/false or yes/no. Make one of ratings or fractions with --positive-from, "
    "as in --positive-from {}, or predict the numbers with --regression."
)
_LARGEST = float(np.finfo(np.float32).max)


def label_meanings(spellings: Texts) -> np.ndarray:
    """For each text -1, 0 or 1; NaN if it is the missing value, and infinity if it is no label."""
    numbers, forms, _ = parse_numbers(Column(spellings), ".")
    meanings = np.where(np.isin(numbers, (-1, 0, 1)) | (forms == BLANK), numbers, np.inf)
    for position in np.flatnonzero(np.isnan(numbers)).tolist():
        meanings[position] = _WORDS.get(spellings[position].lower(), meanings[position])
    return meanings


class _LabelColumn:
    """Reads one column of two classes, and remembers how they were spelled."""

    def __init__(self, name: str, fix: str) -> None:
        self._name, self._fix, self._spellings, self._meanings = name, fix, ValueTable(), np.empty(0)

    def read(self, chunk: Chunk) -> np.ndarray:
        """1, 0, or NaN where the label is missing."""
        codes, known = self._spellings.add(chunk.single(self._name).texts), len(self._meanings)
        if known < len(self._spellings):
            for code, meaning in enumerate(label_meanings(self._spellings.texts.take(slice(known, None))), known):
                if np.isinf(meaning) or (meaning < 1 and -1 - meaning in self._meanings):
                    problem = "which is no label" if np.isinf(meaning) else "so that it has three classes: -1, 0 and 1"
                    raise chunk.refusal(self._name, int(np.argmax(codes == code)), f"{problem}. {self._fix}")
                self._meanings = np.append(self._meanings, meaning)
        return np.maximum(self._meanings, 0).astype(np.float32).take(codes)

    def require_one_convention(self) -> None:
        meanings = set(np.concatenate(ranks.gathered(self._meanings)).tolist())
        require(not meanings >= {-1, 0}, f"The label {self._name!r} holds both -1 and 0. {self._fix}")


class TargetReader:
    """Reads targets, weights and groups from successive chunks."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._groups = schema, ValueTable()
        self._label_columns = {
            name: _LabelColumn(name, _LABEL_FIX.format(4 if schema.has_one_label else repr(f"{name}=4")))
            for name in schema.target_columns
        }

    def labels(self, chunk: Chunk) -> np.ndarray:
        """uint8 `[rows]` for one label. Otherwise `[rows, heads]` in the user's units, with NaN where missing."""
        columns = [self._target(chunk, rule) for rule in self._schema.targets]
        if not self._schema.has_one_label:
            return np.stack(columns, axis=1, dtype=float)
        if (is_empty := np.isnan(columns[0])).any():
            problem = "so the row has no label. Correct or remove the row."
            raise chunk.refusal(self._schema.label, int(is_empty.argmax()), problem)
        return columns[0].astype(np.uint8)

    def _target(self, chunk: Chunk, rule: TargetRule) -> np.ndarray:
        if not rule.holds_numbers:
            return self._label_columns[rule.column].read(chunk)
        numbers = numbers_in(chunk, rule.column, rule.decimal, "Correct or remove the row.")
        if (is_infinite := np.abs(numbers) > _LARGEST).any():
            problem = "but a target is a finite number. Correct or remove the row."
            raise chunk.refusal(rule.column, int(is_infinite.argmax()), problem)
        if rule.numeric:
            return numbers
        is_positive = numbers > rule.positive_above if rule.positive_from is None else numbers >= rule.positive_from
        return np.where(np.isnan(numbers), np.nan, is_positive)

    def require_one_convention(self) -> None:
        """Refuse negatives that are written as -1 on one rank and as 0 on another."""
        for column in self._label_columns.values():
            column.require_one_convention()

    def shared_group_numbers(self) -> np.ndarray:
        """For each number that `groups` gave, one that means the same on every rank."""
        table = ValueTable()
        return [table.add(texts) for texts in ranks.gathered(self._groups.texts)][ranks.own()]

    def weights(self, chunk: Chunk, name: str) -> np.ndarray:
        weights = numbers_in(chunk, name, self._schema.weight_decimal, "Correct or remove the row.")
        if len(wrong := np.flatnonzero(~((weights >= 0) & (weights <= _LARGEST)))):
            raise chunk.refusal(name, int(wrong[0]), "but a weight is a finite number from 0 up. Correct it.")
        return weights.astype(np.float32)

    def groups(self, chunk: Chunk, name: str) -> np.ndarray:
        return self._groups.add(ids_in(chunk, name))
