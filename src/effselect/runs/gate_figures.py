"""The gate's part of a run's record. A field's name is its key in `run.json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from effselect.dataset.metrics import Estimate
from effselect.selection.verdict import Cost, Metric, Verdict

if TYPE_CHECKING:  # it imports PyTorch, which opening a run does not need
    from effselect.selection.gated import GatedChoice

JUDGED_ON = "validation rows"


@dataclass(frozen=True)
class CostFigures(Estimate):
    """The gate's estimate of a loss, with what it was joined from."""

    expected: float | None = None
    """If the full model's predictions were the truth."""
    measured: float | None = None
    """On the labels alone."""


@dataclass(frozen=True)
class HeadFigures:
    """What a target lost, and what it was allowed to. A label has the first four, and a number the last two."""

    auc_drop: CostFigures | None = None
    max_auc_drop: float | None = None
    logloss_rise: CostFigures | None = None
    max_logloss_rise: float | None = None
    mse_rise: CostFigures | None = None
    max_mse_rise: float | None = None


@dataclass(frozen=True)
class Miss:
    head: str
    metric: str
    """`auc`, `logloss` or `mse`."""


@dataclass(frozen=True, kw_only=True)
class Judgement(HeadFigures):
    """What a model lost on held-out examples. Of several targets, each metric is that of its weakest."""

    judged_rows: int
    passed: bool
    confidence: float
    reason: str | None = None
    """Why it passed or failed, in words."""
    missed: Miss | None = None
    heads: dict[str, HeadFigures] | None = None
    """For any task but one label."""


@dataclass(frozen=True, kw_only=True)
class VerdictFigures(Judgement):
    """On a table of so many rows."""

    rows: int


@dataclass(frozen=True, kw_only=True)
class BytesVerdict(Judgement):
    """On a compressed table of so many bytes."""

    bytes: int


@dataclass(frozen=True, kw_only=True)
class BytesGate(BytesVerdict):
    """The verdict on the model that ships, with those on every size that was tried, smallest first."""

    judged_on: str
    trials: list[BytesVerdict]


@dataclass(frozen=True, kw_only=True)
class GateFigures(VerdictFigures):
    """The verdict on the chosen size, with those on every size that was tried, smallest first."""

    judged_on: str
    trials: list[VerdictFigures]
    frequency_cutoff: VerdictFigures | None = None
    """The verdict on as many of the most frequent values, tuned alike."""


def gate_figures(choice: "GatedChoice") -> GateFigures:
    return GateFigures(
        **vars(verdict_figures(choice.verdict)),
        judged_on=JUDGED_ON,
        trials=[*map(verdict_figures, choice.trials)],
        frequency_cutoff=verdict_figures(choice.frequency_cutoff) if choice.frequency_cutoff else None,
    )


def bytes_gate(verdict: Verdict, trials: Sequence[Verdict], judged_on: str = JUDGED_ON) -> BytesGate:
    tried = [BytesVerdict(**vars(_judgement(trial)), bytes=trial.size) for trial in trials]
    return BytesGate(**vars(_judgement(verdict)), bytes=verdict.size, judged_on=judged_on, trials=tried)


def verdict_figures(verdict: Verdict) -> VerdictFigures:
    return VerdictFigures(**vars(_judgement(verdict)), rows=verdict.size)


def _judgement(verdict: Verdict) -> Judgement:
    heads = verdict.by_head
    is_one_label = len(heads) == 1 and verdict.costs[0].metric == "auc"
    return Judgement(
        **vars(_weakest(verdict.costs)),
        judged_rows=verdict.judged_rows,
        passed=verdict.passed,
        confidence=verdict.confidence,
        reason=str(verdict),
        missed=None if verdict.passed else Miss(verdict.deciding.head, verdict.deciding.metric),
        heads=None if is_one_label else {head: _weakest(costs) for head, costs in heads.items()},
    )


def _weakest(costs: Sequence[Cost]) -> HeadFigures:
    """For each metric, the cost that is least sure to be within its limit."""

    def of(metric: Metric) -> tuple[CostFigures | None, float | None]:
        cost = min((cost for cost in costs if cost.metric == metric), key=lambda cost: cost.margin, default=None)
        return (CostFigures(cost.value, cost.error, cost.expected, cost.measured), cost.limit) if cost else (None, None)

    return HeadFigures(*of("auc"), *of("logloss"), *of("mse"))
