"""The report of `select`."""

from functools import partial
from pathlib import Path

import polars as pl

from effselect.runs import savings
from effselect.runs.gate_figures import GateFigures, VerdictFigures
from effselect.runs.record import JsonObject
from effselect.runs.record_types import SelectRecord
from effselect.runs.report.page import (
    FREQUENCY_CUTOFF,
    INTERVAL_ERRORS,
    MISSED,
    SELECTED,
    Chart,
    chart_id,
    level,
    markers,
    models_calibration_chart,
    render,
    size_chart,
)
from effselect.runs.wording import measure_name

LISTED_VALUES = 25


def write_selection_report(path: Path, record: SelectRecord, scores: pl.DataFrame | None) -> None:
    """The page names values only where `scores` is given."""
    charts = {}
    for number, head in enumerate(record.head_names):
        if record.metrics:
            charts[chart_id("calibration", number)] = models_calibration_chart(record, head)
        if record.gate:
            charts[chart_id("size", number)] = _gate_chart(record, record.gate, head)
    context = {
        "charts": charts,
        "values": None if scores is None else _listed_values(scores),
        "errors": INTERVAL_ERRORS,
        "headline": savings.headline(record),
        "reference": savings.reference_model(record),
        "gate": savings.judged_gate(record),
        "gate_costs": partial(savings.gate_costs, record),
    }
    render(path, "selection.html", record, context)


def _listed_values(scores: pl.DataFrame) -> dict[str, list[JsonObject]]:
    lists = (("Best kept values", True, "score"), ("Most frequent dropped values", False, "count"))
    return {
        title: scores.lazy().filter(kept=kept).sort(by, descending=True).head(LISTED_VALUES).collect().to_dicts()
        for title, kept, by in lists
    }


def _gate_chart(record: SelectRecord, gate: GateFigures, head: str) -> Chart:
    is_label, reference = record.is_label(head), f"{savings.reference_model(record)} model"
    sign = -1 if is_label else 1

    def points(verdicts: list[VerdictFigures]) -> list[tuple[float, float, float]]:
        drops = [(max(each.rows, 1), savings.gate_costs(record, each)[head].drop) for each in verdicts]
        return [(rows, sign * drop.value, INTERVAL_ERRORS * drop.error) for rows, drop in drops]

    others = [trial for trial in gate.trials if trial.rows != gate.rows]
    ends = max(gate.trials[0].rows, 1), record.values.candidates
    limit = sign * savings.gate_costs(record, gate)[head].limit
    traces = [
        level(reference, ((ends[0], 0), (ends[1], 0)), "solid"),
        level("limit", ((ends[0], limit), (ends[1], limit)), "dash", MISSED),
        *markers("failed", MISSED, points([trial for trial in others if not trial.passed]), "x"),
        *markers("passed", SELECTED, points([trial for trial in others if trial.passed]), "circle-open"),
        *markers(
            "frequency cut-off", FREQUENCY_CUTOFF, points([*filter(None, [gate.frequency_cutoff])]), "diamond", 10
        ),
        *markers(
            "selected" if gate.passed else "not published",
            SELECTED if gate.passed else MISSED,
            points([gate]),
            "circle",
            12,
        ),
    ]
    return size_chart(traces, f"Change in {measure_name(is_label)} from the {reference}", "" if is_label else ".2~%")
