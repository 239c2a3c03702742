"""What a job found, in words."""

from effselect.runs.record import Record

# Below this many rows of a class, an AUC's interval is wider than any gap between good methods.
FEW_POSITIVES = 100
NOTED_FREE_SHARE = 0.1
STAGES = {
    "read": "Reading",
    "score": "Scoring",
    "full": "Training the full model",
    "search": "Judging sizes",
    "interactions": "Searching interactions",
    "baselines": "Training the fixed backbones",
    "retrain": "Retraining",
    "train": "Training",
    "refit": "Refitting",
    "evidence": "Gathering evidence for a refresh",
    "evaluate": "Measuring",
    "write": "Writing",
}


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def share_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def left_out_text(left_out: dict[str, int]) -> str:
    reasons = {"learned": "were learned already", "old": "are far older than those that were learned already"}
    return ", and ".join(f"{rows:,} rows {reasons[name]}" for name, rows in left_out.items() if rows) + "."


def selection_sentence(record: Record) -> str:
    values, metrics = record["values"], record["metrics"]
    share = share_text(values["kept"] / values["candidates"])
    kept = f"Kept {values['kept']:,} of {values['candidates']:,} values ({share})"
    if values["hashed"]:
        kept += f" and {values['hashed']:,} hashed rows"
    if "selected" not in metrics:
        return f"{kept}; no model was trained.{_estimate_sentence(record)}"
    auc = metrics["selected"]["test"]["auc"]
    if "changes" in record and not record["gate"]["passed"]:
        return (
            f"{kept} and the previous model, with a test AUC of {auc:.4f}: the held-out rows do not show that a "
            "refreshed one is no worse. Today's evidence is stored for the next refresh."
        )
    if changes := record.get("changes"):
        return (
            f"{kept}, as {changes['entered']:,} entered and {changes['left']:,} left; the test AUC is {auc:.4f} "
            f"against the previous model's {metrics['previous']['test']['auc']:.4f}."
        )
    if "full" not in metrics:
        return f"{kept}, with a test AUC of {auc:.4f}; no full model was trained.{_estimate_sentence(record)}"
    if values["kept"] == values["candidates"]:
        reason = "" if record["settings"]["keep"] else ", since no smaller table passed the gate"
        return f"{kept}{reason}; the test AUC is {auc:.4f}."
    return f"{kept}, with a test AUC of {auc:.4f} against the full model's {metrics['full']['test']['auc']:.4f}."


def _estimate_sentence(record: Record) -> str:
    if not (drop := record.get("estimated_auc_drop")):
        return ""
    cost = f"{max(drop['value'], 0):.4f} AUC (standard error {drop['error']:.4f})"
    return f" By a quick estimate, the dropped values cost {cost}."


def interactions_sentence(record: Record) -> str:
    words = {"2": "pair", "3": "triple", "4": "quadruple"}
    counts = {order: count for order, count in record["interactions"]["kept"].items() if count and order in words}
    kept = ", ".join(f"{count:,} {words[order]}{'s' * (count > 1)}" for order, count in counts.items())
    kept = " and ".join(kept.rsplit(", ", 1))
    own, *fixed = record["models"]
    against = f" against the full {fixed[0]['name']}'s {fixed[0]['auc']:.4f}" if fixed else ""
    return f"Kept {f'{kept} of fields' if kept else 'no interaction'}, with a test AUC of {own['auc']:.4f}{against}."


def comparison_sentence(record: Record) -> str:
    """Who leads at the smallest budget, for the first model, of those that keep to it."""
    model = record["settings"]["models"][0]
    full, *others = (mean for mean in record["means"] if mean["model"] == model)
    if not others:
        return f"The full {model} has a test AUC of {full['auc']:.4f}."
    keep = min(others, key=lambda mean: mean["values"])["keep"]
    cells = [mean for mean in others if mean["keep"] == keep]
    fitting = [mean for mean in cells if mean["values"] <= mean["budget"]] or cells
    cells, too_large = fitting, ", ".join(mean["method"] for mean in cells if mean not in fitting)
    best, entrants = max(cells, key=lambda mean: mean["auc"]), {mean["method"] for mean in cells}
    excess = f", which keeps {share_text(best['values'] / full['values'])} of the rows," * (
        best["values"] > best["budget"]
    )
    rivals = [
        (({gap["method"], gap["other"]} - {best["method"]}).pop(), gap["distinct"])
        for gap in record["differences"]
        if (gap["model"], gap["keep"]) == (model, keep)
        and {gap["method"], gap["other"]} <= entrants
        and best["method"] in (gap["method"], gap["other"])
    ]
    opening = (
        f"At {keep} with {model}, {best['method']}{excess} has a test AUC of {best['auc']:.4f} "
        f"against the full model's {full['auc']:.4f}"
    )
    behind, level = (", ".join(name for name, distinct in rivals if distinct == side) for side in (True, False))
    clauses = ([f"it leads {behind}"] if behind else []) + ([f"it cannot be told apart from {level}"] if level else [])
    return (
        "; ".join([opening, *clauses]) + "." + f" Over that budget, and so left aside: {too_large}." * bool(too_large)
    )


def study_sentence(record: Record) -> str:
    studies, cells, seeds = len(record["studies"]), len(record["means"]), record["settings"]["seeds"]
    splits = "one split" if seeds == 1 else f"each of {seeds} splits"
    return f"Ran {studies} {'study' if studies == 1 else 'studies'}: {cells} model{'s' * (cells != 1)} on {splits}."


def caveats(record: Record) -> list[str]:
    """How far the figures can be trusted."""
    notes, gate = [], record.get("gate")
    if gate and gate["rows"] < record["values"]["candidates"]:
        drop, change = gate["auc_drop"], "refresh" if "changes" in record else "size"
        changed = "changed" if gate["passed"] else "would have changed"
        notes.append(
            f"On {gate['judged_rows']:,} held-out {gate['judged_on']}, this {change} "
            f"{changed} AUC by {-drop['value']:+.4f} "
            f"(standard error {drop['error']:.4f}). The confidence that it loses at most {gate['max_auc_drop']:g} AUC "
            f"and {gate['max_logloss_rise']:.2g} logloss is {min(gate['confidence'], 0.99):.0%}."
        )
    rarer = min(record["positives"]["test"], record["rows"]["test"] - record["positives"]["test"])
    if rarer < FEW_POSITIVES:
        kind = "positives" if rarer == record["positives"]["test"] else "negatives"
        notes.append(f"The test rows hold only {rarer} {kind}: too few to tell methods apart.")
    if any(record.get("left_out_rows", {}).values()):
        notes.append(f"{left_out_text(record['left_out_rows'])} They were left out.")
    notes += [f"Published with --accept-shift: {shift}" for shift in record.get("accepted_shifts", [])]
    changes = record.get("changes", {})
    if returned := changes.get("returned_fields"):
        notes.append(
            f"These fields had no kept value, and now have some, so serving needs them: {', '.join(returned)}."
        )
    if changes and changes.get("free_rows", 0) > NOTED_FREE_SHARE * record["values"]["kept"]:
        notes.append(
            f"{changes['free_rows']:,} table rows are free, and wait for newcomers of their field. "
            "A run without --previous has none."
        )
    if record.get("may_overlap"):
        notes.append("The vocabulary was chosen on other data. Any test rows that it shares with that flatter the AUC.")
    if record["settings"].get("refit"):
        notes.append("The stored model was then trained again on all rows. These figures are from before that.")
    if record["settings"].get("seeds") == 1:
        notes.append("With one seed, the intervals leave out the luck of training. Use --seeds 3 or more.")
    return notes
