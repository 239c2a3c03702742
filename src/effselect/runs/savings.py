"""What a vocabulary saves, and what it costs each head.

Every cost is a `quality_drop`: AUC for a label, and a share of the squared error for a number.
"""

from typing import NamedTuple

from effselect.dataset.metrics import Estimate
from effselect.runs.figures import LONE_LABEL, NumericQuality
from effselect.runs.gate_figures import GateFigures, VerdictFigures
from effselect.runs.record_types import RefreshRecord, SelectRecord
from effselect.runs.wording import change_text, drop_text, for_head, joined, measure_name, size_text


class GateCost(NamedTuple):
    drop: Estimate
    limit: float


def reference_model(record: SelectRecord) -> str:
    return "previous" if isinstance(record, RefreshRecord) else "full"


def saved_share(record: SelectRecord) -> float:
    return 1 - record.bytes["selected"].total / record.bytes["full"].total


def gate_costs(record: SelectRecord, verdict: VerdictFigures) -> dict[str, GateCost]:
    costs = {}
    for name, head in (verdict.heads or {LONE_LABEL: verdict}).items():
        valid = record.metrics[reference_model(record)].valid.heads[name]
        if isinstance(valid, NumericQuality):
            drop, limit, unit = head.mse_rise, head.max_mse_rise, valid.mse or 1
        else:
            drop, limit, unit = head.auc_drop, head.max_auc_drop, 1
        assert drop is not None
        assert limit is not None
        costs[name] = GateCost(Estimate(drop.value / unit, drop.error / unit), limit / unit)
    return costs


def judged_gate(record: SelectRecord) -> GateFigures | None:
    """The gate's figures, unless they are those of the full model against itself."""
    gate = record.gate
    return gate if gate and (isinstance(record, RefreshRecord) or gate.rows < record.values.candidates) else None


def headline(record: SelectRecord) -> str:
    """The total saving and its cost."""
    full, selected = (size_text(record.bytes[name].total) for name in ("full", "selected"))
    subject = "The model and its map of values" if record.metrics else "The table and its map of values"
    if saved_share(record) <= 0:
        saving = f"Nothing is saved: {subject.lower()} take {selected}."
    else:
        full += " with every value" * isinstance(record, RefreshRecord)  # and not the previous model's size
        saving = f"{subject} take {selected} instead of {full}, a saving of {min(saved_share(record), 0.999):.1%}."
    if not (gate := judged_gate(record)):
        estimates = record.estimates()
        return f"{saving} By a quick estimate, {_changes(record, estimates)}." if estimates else saving
    if not gate.passed:
        return f"The previous model stays. {saving}"
    drops = {name: cost.drop for name, cost in gate_costs(record, gate).items()}
    return f"{saving} Against the {reference_model(record)} model, {_changes(record, drops)}."


def _changes(record: SelectRecord, drops: dict[str, Estimate]) -> str:
    clauses: list[str] = []
    for name, drop in drops.items():
        is_label, verb = record.is_label(name), "by" if clauses else "changes by"
        clauses.append(f"{measure_name(is_label)}{for_head(name)} {verb} {change_text(drop, is_label)}")
    return joined(clauses)


def gate_sentences(record: SelectRecord, gate: GateFigures) -> str:
    changes = []
    for name, (drop, _) in gate_costs(record, gate).items():
        is_label = record.is_label(name)
        changes.append(
            f"{measure_name(is_label)}{for_head(name)} by {change_text(drop, is_label)} "
            f"(standard error {drop_text(drop.error, is_label)})"
        )
    change = "refresh" if isinstance(record, RefreshRecord) else "size"
    claim = "every target is within its limits"
    if not gate.heads:
        claim = f"it loses at most {gate.max_auc_drop:g} AUC and {gate.max_logloss_rise:.2g} logloss"
    return (
        f"As estimated on {gate.judged_rows:,} held-out {gate.judged_on}, this {change} "
        f"{'changed' if gate.passed else 'would have changed'} {joined(changes)}. "
        f"The confidence that {claim} is {min(gate.confidence, 0.99):.0%}."
    )
