"""Ids or numbers, and which decimal mark: decided from how many cells have each form."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from effselect.reading import numbers
from effselect.reading.chunks import Chunk, Column, Source
from effselect.reading.numbers import AMBIGUOUS, FORMS, GROUPED_UNDER, OTHER, PROOF_OF, ROUNDED, parse_numbers
from effselect.reading.roles import chunks_of
from effselect.reading.schema import FieldRule
from effselect.reading.transforms import NUMBER_FIX, lost_digits

logger = logging.getLogger(__name__)

FRACTIONS = [numbers.FRACTION, numbers.POINT, numbers.COMMA, *AMBIGUOUS]
MAX_STRAY_SHARE = 0.05
"""With less other text than this, a column of fractions is numbers with mistakes in it, and not ids."""


def count_forms(column: Column) -> np.ndarray:
    return np.bincount(parse_numbers(column, ".")[1], minlength=FORMS)


def decimal_mark(forms: np.ndarray) -> str:
    return "," if forms[PROOF_OF[","]].sum() > forms[PROOF_OF["."]].sum() else "."


def proven_marks(forms: np.ndarray) -> int:
    """For how many of the two decimal marks there is a cell that only it explains."""
    return sum(bool(forms[proof].any()) for proof in PROOF_OF.values())


def inferred(rule: FieldRule, forms: np.ndarray, undecided: bool, decimal: str | None) -> FieldRule:
    """The rule that fits cells with these counts of forms."""
    if undecided:
        numeric = forms[FRACTIONS].any() and _stray_share(forms) <= MAX_STRAY_SHARE
        rule = replace(rule, transform="bins" if numeric else "text")
    if rule.transform != "bins":
        return replace(rule, decimal=".", thousands=True)
    mark = decimal or decimal_mark(forms)
    return replace(rule, decimal=mark, thousands=bool(decimal or forms[GROUPED_UNDER[mark]].any()))


def check_ids(sources: Sequence[Source], name: str, forms: np.ndarray) -> None:
    """For a column that nobody declared and that was taken for ids."""
    if forms[ROUNDED] and not forms[OTHER]:
        chunk, position = _first_cell(sources, name, [ROUNDED])
        raise lost_digits(chunk, name, position)
    if forms[FRACTIONS].any() and _stray_share(forms) < 0.5:
        logger.warning(
            "Column %r mixes fractions with other text, and is read as ids. Name it in --categorical "
            "if that is right, and otherwise correct the text.",
            name,
        )


def check_numbers(
    sources: Sequence[Source], name: str, training: np.ndarray, decimal: str | None, *, commas_elsewhere: bool = False
) -> None:
    """Refuse a column whose training rows leave its decimal mark open.

    `1.234` alone is taken as a fraction, unless other columns show decimal commas.
    """
    if decimal or not training[AMBIGUOUS].any():
        return
    proven = proven_marks(training)
    if proven == 2 or (proven == 0 and (training[numbers.COMMA_OR_GROUP] or commas_elsewhere)):
        chunk, position = _first_cell(sources, name, AMBIGUOUS)
        raise chunk.refusal(
            name,
            position,
            "which is ambiguous: the mark may set off decimals or thousands. Name the decimal mark with "
            "--decimal , or --decimal . or name the column in --categorical.",
        )
    if proven == 0:
        logger.warning("In column %r, 1.234 is read as a fraction. If it is 1234, give --decimal ,", name)


def refuse_text(sources: Sequence[Source], name: str) -> None:
    chunk, position = _first_cell(sources, name, [OTHER])
    raise chunk.refusal(name, position, f"which is not a number. {NUMBER_FIX}")


def _stray_share(forms: np.ndarray) -> float:
    return forms[OTHER] / max(1, forms.sum() - forms[numbers.BLANK])


def _first_cell(sources: Sequence[Source], name: str, forms: list[int]) -> tuple[Chunk, int]:
    """Reads the column again, which spares the quick path from keeping places for messages."""
    return next(
        (chunk, int(found.argmax()))
        for chunk in chunks_of(sources, name)
        if (found := np.isin(parse_numbers(chunk.columns[name], ".")[1], forms)).any()
    )
