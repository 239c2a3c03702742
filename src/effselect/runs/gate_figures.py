"""The gate's part of a run's record. A field's name is its key in `run.json`."""

from dataclasses import dataclass

from effselect.dataset.metrics import Estimate
from effselect.selection.verdict import Verdict


@dataclass(frozen=True)
class VerdictFigures:
    """What a table of `rows` lost on held-out examples, and what it was allowed to."""

    rows: int
    judged_rows: int
    auc_drop: Estimate
    logloss_rise: Estimate
    max_auc_drop: float
    max_logloss_rise: float
    passed: bool
    confidence: float


@dataclass(frozen=True)
class GateFigures(VerdictFigures):
    """The verdict on the chosen size, with those on every size that was tried, smallest first."""

    judged_on: str
    trials: list[VerdictFigures]


def verdict_figures(verdict: Verdict) -> VerdictFigures:
    return VerdictFigures(**vars(verdict), passed=verdict.passed, confidence=verdict.confidence)
