"""The decimal mark of a column of numbers, from how many cells have each form."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from effselect.reading.cells.chunks import Chunk, Source
from effselect.reading.cells.numbers import AMBIGUOUS, COMMA_OR_GROUP, FORMS, GROUPED_UNDER, PROOF_OF, parse_numbers
from effselect.reading.roles.declared import chunks_of
from effselect.reading.roles.doubts import Doubt
from effselect.reading.schema import FieldRule

logger = logging.getLogger(__name__)


def with_decimal_mark(rule: FieldRule, forms: np.ndarray, given: str | None) -> FieldRule:
    mark = given or decimal_mark(forms)
    return replace(rule, decimal=mark, thousands=bool(given or forms[GROUPED_UNDER[mark]].any()))


def decimal_mark(forms: np.ndarray) -> str:
    return "," if forms[PROOF_OF[","]].sum() > forms[PROOF_OF["."]].sum() else "."


def forms_until_proof(sources: Sequence[Source], name: str) -> np.ndarray:
    """How many cells have each form: in the first chunk, or as far as it takes to prove a decimal mark."""
    forms = np.zeros(FORMS, np.int64)
    for chunk in chunks_of(sources, name):
        forms += np.bincount(parse_numbers(chunk.single(name), ".")[1], minlength=FORMS)
        if _proven_marks(forms) or not forms[AMBIGUOUS].any():
            break
    return forms


def decimal_doubts(sources: Sequence[Source], name: str, forms: np.ndarray, *, commas_elsewhere: bool) -> list[Doubt]:
    """A doubt if either mark fits. `1.234` alone is a fraction, unless other columns show decimal commas."""
    if not forms[AMBIGUOUS].any():
        return []
    proven = _proven_marks(forms)
    if proven == 2 or (proven == 0 and (forms[COMMA_OR_GROUP] or commas_elsewhere)):
        chunk, position = first_cell(sources, name, AMBIGUOUS)
        problem = (
            "which is ambiguous: the mark may set off decimals or thousands. Name the decimal mark with "
            "--decimal , or --decimal . or name the column in --categorical."
        )
        likelier = "," if commas_elsewhere else decimal_mark(forms)
        return [Doubt(name, str(chunk.refusal(name, position, problem)), "decimal", likelier)]
    if proven == 0:
        logger.warning("In column %r, 1.234 is read as a fraction. If it is 1234, give --decimal ,", name)
    return []


def first_cell(sources: Sequence[Source], name: str, forms: list[int]) -> tuple[Chunk, int]:
    """The first cell of one of these forms, for a message. The column is read again, as a scan keeps no lines."""
    return next(
        (chunk, int(found.argmax()))
        for chunk in chunks_of(sources, name)
        if (found := np.isin(parse_numbers(chunk.columns[name], ".")[1], forms)).any()
    )


def _proven_marks(forms: np.ndarray) -> int:
    """For how many of the two decimal marks there is a cell that only it explains."""
    return sum(bool(forms[proof].any()) for proof in PROOF_OF.values())
