"""The search for the fewest bytes that pass the gate, or for the best model of a given size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from effselect.compression.options import CompressionOptions
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.learners.protocol import Learner
from effselect.lookup.codebooks import AxisCodebook, Codebook, RowCodebook
from effselect.selection.gate import Gate, Predictor
from effselect.selection.verdict import Verdict


class Packed(Predictor, Protocol):
    """A plan as it would ship, with its real map. It predicts the judging examples, chance hits included."""

    @property
    def nbytes(self) -> int:
        """As stored, the map included."""
        ...


P = TypeVar("P", bound=Packed)


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A trained model, with the examples to compress it on."""

    full: Learner[Any]
    full_bytes: int
    """Of its tables, as `--size 50x` counts them."""
    train: Any
    """Training examples, or a sample. Their labels are not needed."""
    held_out: Any
    """Examples that trained nothing. They show how often unknown and rare values recur; their labels are not read."""
    judging: Any
    """As the gate takes them. They may be `held_out` itself."""
    is_labelled: bool = True
    is_timed: bool = False
    padding: np.ndarray | None = None
    """Per id, whether it keeps its exact vector. Plans leave those ids out."""
    may_tune_all: bool = False
    """Whether the weights outside the tables may change too."""
    seed: int = 0


@dataclass(frozen=True)
class Outcome(Generic[P]):
    packed: P | None
    plan: Plan | None
    """Both are None where no size was asked for, and nothing but the full model holds."""
    verdict: Verdict
    """On that very model. Its size is in bytes. Only a size that was asked for can have failed."""
    trials: list[Verdict]
    """Each size that was tried, from the smallest up."""


def compressed(problem: Problem, options: CompressionOptions, pack: Callable[[Plan], P]) -> Outcome[P]:
    """Every rank calls it, and gets the same plans. With a size and no tolerance, verdicts use the default one."""
    layout, tables = problem.full.layout, problem.full.tables()
    coded = layout.value_mask() if problem.padding is None else layout.value_mask() & ~problem.padding
    vocabularies = []
    for start, size in zip(layout.starts, layout.sizes, strict=True):
        ids = start + np.flatnonzero(coded[start : start + size])
        parts = [t.weights[t.rows[np.isin(t.ids, ids)]] for t in tables if start + size - 1 in t.ids]
        vectors = np.hstack([part.float().cpu().numpy() for part in parts])
        columns, prefixes, tiers = vectors.shape[1], np.array([1, 4], np.uint8), np.ones(len(ids), np.uint8)
        origin, book = vectors.sum(0) / np.float32(max(len(ids), 1)), Codebook
        if options.form == "rows":
            numbers = np.arange(len(ids))[:, None] // 2
            widths = np.array([[0], [len(ids).bit_length()]], np.uint8)
            book = RowCodebook(prefixes, widths, np.vstack([origin, vectors[::2]]))
        else:
            step = np.float32(np.abs(vectors - origin).max(initial=1e-9) / 31)
            numbers, on = np.rint((vectors - origin) / step) + 32, np.repeat([[0], [1]], columns, 1).astype("f4")
            basis = np.eye(columns, dtype="f4")
            book = AxisCodebook(prefixes, (6 * on).astype("u1"), origin, basis, -32 * step * on, step * on)
        vocabularies.append(CodedVocabulary(book, ids, tiers, numbers.astype(np.int32)))
    packed = pack(plan := Plan(vocabularies))
    gate = Gate[Any](
        problem.full, problem.full_bytes, problem.judging, options.tolerance or 0.001, is_labelled=problem.is_labelled
    )
    verdict = gate.judge(packed.nbytes, lambda _: packed)
    return Outcome(packed, plan, verdict, [verdict])
