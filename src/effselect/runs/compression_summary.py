"""What compressing saved and cost, in words. A number's cost is its squared error's rise, in the user's units."""

from effselect.dataset.metrics import Estimate
from effselect.runs.figures import LONE_LABEL
from effselect.runs.gate_figures import BytesVerdict
from effselect.runs.record_types import CompressRecord, DailyCompressRecord
from effselect.runs.savings import GateCost
from effselect.runs.wording import for_head, joined, measure_name, measure_text, quality_text, ratio_text, size_text

BASE_FULL = "base_full"
"""In a record's `bytes`: the model with every value, where the one that was compressed had only some."""


def changes(verdict: BytesVerdict) -> dict[str, GateCost]:
    """Per head, the signed change of its AUC or MSE, and the limit of that change."""
    found = {}
    for name, head in (verdict.heads or {LONE_LABEL: verdict}).items():
        sign, cost, limit = (
            (-1, head.auc_drop, head.max_auc_drop) if head.auc_drop else (1, head.mse_rise, head.max_mse_rise)
        )
        assert cost is not None
        assert limit is not None
        found[name] = GateCost(Estimate(sign * cost.value, cost.error), sign * limit)
    return found


def full_name(record: CompressRecord) -> str:
    return "base model" if record.settings.get("base") else "full model"


def saving(record: CompressRecord) -> str:
    """Each ratio, with what it is against."""
    full, selected, name = record.bytes["full"].table, record.bytes["selected"].table, full_name(record)
    if not record.is_compressed:
        return (
            f"Nothing smaller could be shown to hold, so the {name} is kept exactly: its tables take "
            f"{size_text(full)}, and its lookup {size_text(selected)}."
        )
    against = f"{_against(full, selected)} the {name}'s {size_text(full)} of rows"
    if unselected := record.bytes.get(BASE_FULL):
        against += (
            f", and {_against(unselected.table, selected)} the {size_text(unselected.table)} of a row for every value"
        )
    return f"The lookup takes {size_text(selected)}: {against}."


def _against(before: int, after: int) -> str:
    return f"{ratio_text(before, after)} smaller than" if after < before else "no less than"


def sentence(record: CompressRecord) -> str:
    tests, clauses = record.test_metrics, list[str]()
    for head, quality in tests["selected"].heads.items() if tests else ():
        clause = f"{measure_name(record.is_label(head))} is {quality_text(quality)}{for_head(head)}"
        if record.is_compressed:
            whose = "" if clauses else f"the {full_name(record)}'s "
            clause += f" against {whose}{quality_text(tests['full'].heads[head])}"
        clauses.append(f"{'the' if clauses else 'The'} test {clause}")
    measured = f" {joined(clauses)}." if clauses else ""
    is_expected = record.is_compressed and not record.is_labelled
    measured += " Judged without labels, its loss is an expectation and no proof." * is_expected
    return saving(record) + measured + (_carrying(record) if isinstance(record, DailyCompressRecord) else "")


def _carrying(record: DailyCompressRecord) -> str:
    if record.refresh_gate.passed:
        entered, left = record.changes.entered, record.changes.left
        return f" The full model was refreshed, as {entered:,} values entered and {left:,} left."
    return (
        " The previous full model stays, since the held-out rows do not show that a refreshed one is no worse. "
        "Today's evidence is stored for the next day."
    )


def caveats(record: CompressRecord) -> list[str]:
    gate, clauses = record.gate, []
    whole = [f"The table {name!r} was left whole: {reason}." for name, reason in (record.left_whole or {}).items()]
    if not record.is_compressed:
        # The last trial is the full model itself.
        largest = [
            f"At {size_text(trial.bytes)}, the largest size tried, {trial.reason}. "
            "Give more validation rows, or allow a larger drop in AUC."
            for trial in gate.trials[-2:-1]
            if not trial.passed
        ]
        return largest + whole
    for head, (change, _) in changes(gate).items():
        is_label = record.is_label(head)
        clauses.append(
            f"{measure_name(is_label)}{for_head(head)} by {measure_text(change.value, is_label, '+')} "
            f"(standard error {measure_text(change.error, is_label)})"
        )
    claim = "every target is within its limits"
    if not gate.heads:
        claim = f"it loses at most {gate.max_auc_drop:g} AUC and {gate.max_logloss_rise:.2g} logloss"
    notes = [
        f"As estimated on {gate.judged_rows:,} held-out {gate.judged_on}, compressing changed {joined(clauses)}. "
        f"The confidence that {claim} is {min(gate.confidence, 0.99):.0%}."
    ]
    if not gate.passed:
        notes.append("This size was asked for without a limit on its loss, and would not have passed the usual one.")
    if not record.is_labelled:
        notes.append(
            "The held-out examples have no labels, so each loss is the one that the full model itself expects. "
            "That is an expectation and no proof: the true loss can be larger."
        )
    for head, drop in (record.expected_test_drops or {}).items():
        name = for_head(head) if gate.heads else ""
        cost = f"{drop.value:.4f} less AUC" if record.is_label(head) else f"{drop.value:.2%} more MSE"
        notes.append(f"On the test examples, which have no labels, the full model expects {cost}{name}.")
    return notes + whole
