"""What a job found, in words."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from effselect.runs import compression_summary
from effselect.runs.figures import Quality, by_name
from effselect.runs.record_types import (
    CompareRecord,
    CompressRecord,
    CompressRunRecord,
    DailyCompressRecord,
    ExportRecord,
    InteractionsRecord,
    RefreshRecord,
    RunRecord,
    SelectRecord,
    StudyRecord,
    TableRecord,
    TrainingRecord,
)
from effselect.runs.savings import gate_sentences, judged_gate
from effselect.runs.wording import drop_text, for_head, joined, measure_name, measure_text, quality_text, share_text

R = TypeVar("R", bound=RunRecord)

# Below this many rows of a class, an AUC's interval is wider than any gap between good methods.
FEW_POSITIVES = 100
# A few rows are free after any refresh; a tenth of the table is worth starting afresh for.
NOTED_FREE_SHARE = 0.1
STAGES = {
    "read": "Reading",
    "score": "Scoring",
    "full": "Training the full model",
    "search": "Judging sizes",
    "compress": "Compressing and judging sizes",
    "interactions": "Searching interactions",
    "baselines": "Training the fixed backbones",
    "retrain": "Retraining",
    "train": "Training",
    "refit": "Refitting",
    "evidence": "Gathering evidence for a refresh",
    "evaluate": "Measuring",
    "write": "Writing",
}


def left_out_text(left_out: dict[str, int]) -> str:
    reasons = {"learned": "were learned already", "old": "are far older than those that were learned already"}
    return ", and ".join(f"{rows:,} rows {reasons[name]}" for name, rows in left_out.items() if rows) + "."


def summarised(record: R) -> R:
    """With its `summary` sentence."""
    return replace(record, summary=_SENTENCES[record.kind](record))


def _selection_sentence(record: SelectRecord) -> str:
    values, metrics = record.values, record.metrics
    share = share_text(values.kept / values.candidates)
    kept = f"Kept {values.kept:,} of {values.candidates:,} values ({share})"
    if values.hashed:
        kept += f" and {values.hashed:,} hashed rows"
    if "selected" not in metrics:
        return f"{kept}; no model was trained.{_estimate_sentence(record)}"
    if isinstance(record, RefreshRecord) and not record.gate.passed:
        return (
            f"{kept} and the previous model, with {_test_quality(record)}: the held-out rows do not show that a "
            "refreshed one is no worse. Today's evidence is stored for the next refresh."
        )
    if isinstance(record, RefreshRecord):
        changes = f"{record.changes.entered:,} entered and {record.changes.left:,} left"
        return f"{kept}, as {changes}; {_test_quality(record, 'previous', 'the test {} is')}."
    if "full" not in metrics:
        return f"{kept}, with {_test_quality(record)}; no full model was trained.{_estimate_sentence(record)}"
    if values.kept == values.candidates:
        reason = "" if record.settings["keep"] else ", since no smaller table passed the gate"
        return f"{kept}{reason}; {_test_quality(record, None, 'the test {} is')}."
    return f"{kept}, with {_test_quality(record, 'full')}."


def _test_quality(record: TableRecord, other: str | None = None, opening: str = "a test {} of") -> str:
    """A clause for each head, against the model named `other`."""
    clauses: list[str] = []
    for name, quality in record.metrics["selected"].test.heads.items():
        clause = f"{opening.format(measure_name(record.is_label(name)))} {quality_text(quality)}{for_head(name)}"
        if other:
            whose = "" if clauses else f"the {other} model's "
            clause += f" against {whose}{quality_text(record.metrics[other].test.heads[name])}"
        clauses.append(clause)
    return joined(clauses)


def _estimate_sentence(record: SelectRecord) -> str:
    costs = []
    for name, drop in record.estimates().items():
        is_label = record.is_label(name)
        cost, error = drop_text(max(drop.value, 0), is_label), drop_text(drop.error, is_label)
        costs.append(f"{cost} {'AUC' if is_label else 'more MSE'}{for_head(name)} (standard error {error})")
    return f" By a quick estimate, the dropped values cost {joined(costs)}." if costs else ""


def _interactions_sentence(record: InteractionsRecord) -> str:
    words = {"2": "pair", "3": "triple", "4": "quadruple"}
    counts = {order: count for order, count in record.interactions.kept.items() if count and order in words}
    kept = ", ".join(f"{count:,} {words[order]}{'s' * (count > 1)}" for order, count in counts.items())
    kept = " and ".join(kept.rsplit(", ", 1))
    selected, *fixed = record.models
    against = f" against the full {fixed[0].name}'s {fixed[0].auc:.4f}" if fixed else ""
    return f"Kept {f'{kept} of fields' if kept else 'no interaction'}, with a test AUC of {selected.auc:.4f}{against}."


def _comparison_sentence(record: CompareRecord) -> str:
    return " ".join(_leader_sentence(record, head) for head in record.head_names)


def _leader_sentence(record: CompareRecord, head: str) -> str:
    """Who leads at the smallest budget, for the first model, of those that keep to it."""
    model = record.settings["models"][0]
    full, *others = (mean for mean in record.means if mean.model == model)
    is_label = record.is_label(head)
    measure, of_full = f"a test {measure_name(is_label)} of", measure_text(full.measure(head), is_label)
    if not others:
        return f"The full {model} has {measure} {of_full}{for_head(head)}."
    keep = min(others, key=lambda mean: mean.values).keep
    cells = [mean for mean in others if mean.keep == keep]
    fitting = [mean for mean in cells if mean.values <= mean.budget] or cells
    cells, too_large = fitting, ", ".join(mean.method for mean in cells if mean not in fitting)
    best, entrants = (
        (max if is_label else min)(cells, key=lambda mean: mean.measure(head)),
        {mean.method for mean in cells},
    )
    excess = f", which keeps {share_text(best.values / full.values)} of the rows," * (best.values > best.budget)
    rivals = [
        (({gap.method, gap.other} - {best.method}).pop(), gap.distinct)
        for gap in record.differences_for(head)
        if (gap.model, gap.keep) == (model, keep)
        and {gap.method, gap.other} <= entrants
        and best.method in (gap.method, gap.other)
    ]
    opening = (
        f"At {keep} with {model}, {best.method}{excess} has {measure} {measure_text(best.measure(head), is_label)}"
        f"{for_head(head)} against the full model's {of_full}"
    )
    behind, level = (", ".join(name for name, distinct in rivals if distinct == side) for side in (True, False))
    clauses = ([f"it leads {behind}"] if behind else []) + ([f"it cannot be told apart from {level}"] if level else [])
    return (
        "; ".join([opening, *clauses]) + "." + f" Over that budget, and so left aside: {too_large}." * bool(too_large)
    )


def _study_sentence(record: StudyRecord) -> str:
    studies, cells, seeds = len(record.studies), len(record.means), record.settings["seeds"]
    splits = "one split" if seeds == 1 else f"each of {seeds} splits"
    return f"Ran {studies} {'study' if studies == 1 else 'studies'}: {cells} model{'s' * (cells != 1)} on {splits}."


def _export_sentence(record: ExportRecord) -> str:
    sentence = f"Exported to {record.settings['to']}."
    if record.lookup:
        sentence += f" Values find their vectors in {record.lookup['file']}, which effselect.lookup reads with NumPy."
    if record.onnx:
        table = ", on the int8 table," if record.int8 else ""
        sentence += f" onnxruntime agrees with PyTorch{table} to {record.onnx['largest_difference']:.1e}."
    if int8 := record.int8:
        changes: list[str] = []
        for name, drop in by_name(int8.auc_drop, int8.drops).items():
            is_label = not int8.heads or isinstance(int8.heads[name], Quality)
            change = f"{-drop.value:+.5f}" if is_label else f"{drop.value:+.3%}"
            rows = "" if changes else f" on {int8.rows:,} rows"
            changes.append(f"{measure_name(is_label)}{for_head(name)}{rows} changes by {change}")
        sentence += (
            f" In int8 the table takes {int8.bytes_after:,} bytes instead of {int8.bytes_before:,}, "
            f"and {joined(changes)}."
        )
    return sentence


_SENTENCES: dict[str, Callable[[Any], str]] = {
    "select": _selection_sentence,
    "interactions": _interactions_sentence,
    "compress": compression_summary.sentence,
    "compare": _comparison_sentence,
    "study": _study_sentence,
    "export": _export_sentence,
}


def caveats(record: TrainingRecord) -> list[str]:
    """How far the figures can be trusted."""
    notes = []
    if isinstance(record, SelectRecord) and (gate := judged_gate(record)):
        notes.append(gate_sentences(record, gate))
    if isinstance(record, CompressRecord):
        notes += compression_summary.caveats(record)
    for name, sizes in record.class_sizes("test").items():
        if min(sizes) < FEW_POSITIVES:
            kind = "positives" if sizes[0] <= sizes[1] else "negatives"
            notes.append(f"The test rows hold only {min(sizes)} {kind}{for_head(name)}: too few to tell methods apart.")
    for name, rows in (record.target_rows or {}).get("test", {}).items():
        if not record.is_label(name) and rows < FEW_POSITIVES:
            notes.append(f"Only {rows} test rows have a number for {name}: too few to tell methods apart.")
    if isinstance(record, RefreshRecord | DailyCompressRecord):
        notes += _refresh_caveats(record)
    if isinstance(record, CompressRunRecord) and record.may_overlap:
        notes.append("The base was trained on other data. Any held-out rows that it shares with that flatter its AUC.")
    if isinstance(record, InteractionsRecord) and record.may_overlap:
        notes.append("The vocabulary was chosen on other data. Any test rows that it shares with that flatter the AUC.")
    if record.settings.get("refit"):
        notes.append("The stored model was then trained again on all rows. These figures are from before that.")
    if record.settings.get("seeds") == 1:
        notes.append("With one seed, the intervals leave out the luck of training. Use --seeds 3 or more.")
    return notes


def _refresh_caveats(record: RefreshRecord | DailyCompressRecord) -> list[str]:
    notes = [f"{left_out_text(record.left_out_rows)} They were left out."] if any(record.left_out_rows.values()) else []
    notes += [f"Published with --accept-shift: {shift}" for shift in record.accepted_shifts]
    if isinstance(record, DailyCompressRecord):
        fate = "refreshed" if record.refresh_gate.passed else "discarded"
        return [*notes, f"For the {fate} full model against the previous one, {record.refresh_gate.reason}."]
    if returned := ", ".join(record.changes.returned_fields):
        notes.append(f"These fields had no kept value, and now have some, so serving needs them: {returned}.")
    if record.changes.free_rows > NOTED_FREE_SHARE * record.values.kept:
        notes.append(
            f"{record.changes.free_rows:,} table rows are free, and wait for newcomers of their field. "
            "A run without --previous has none."
        )
    return notes
