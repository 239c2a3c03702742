"""The report of `select`."""

from pathlib import Path

import polars as pl

from effselect.runs.gate_figures import (
    GateFigures,
    VerdictFigures,
)
from effselect.runs.record_types import (
    RefreshRecord,
    TableRecord,
)
from effselect.runs.report.page import (
    COLOURS,
    INTERVAL_ERRORS,
    Chart,
    chart_id,
    level,
    models_calibration_chart,
    render,
    series,
    size_chart,
)

LISTED_VALUES = 25


def write_selection_report(path: Path, record: TableRecord, scores: pl.DataFrame | None) -> None:
    """The page names values only where `scores` is given."""
    charts = {}
    if record.metrics:
        for number, head in enumerate(record.head_names):
            charts[chart_id("calibration", number)] = models_calibration_chart(record, head)
    if record.gate and record.gate.auc_drop:
        charts["size"] = _gate_chart(record, record.gate)
    values = None
    if scores is not None:
        values = {
            title: scores.lazy()
            .filter(pl.col("kept") == kept)
            .sort(by, descending=True)
            .head(LISTED_VALUES)
            .collect()
            .to_dicts()
            for title, kept, by in (
                ("Best kept values", True, "score"),
                ("Most frequent dropped values", False, "count"),
            )
        }
    render(path, "selection.html", record, {"charts": charts, "values": values, "errors": INTERVAL_ERRORS})


def _gate_chart(record: TableRecord, gate: GateFigures) -> Chart:
    candidates = record.values.candidates

    def point(trial: VerdictFigures) -> tuple[float, float, float]:
        drop = trial.auc_drop
        assert drop is not None
        return max(trial.rows, 1), -drop.value, INTERVAL_ERRORS * drop.error

    assert gate.max_auc_drop is not None
    smallest, limit = point(gate.trials[0])[0], -gate.max_auc_drop
    reference = "previous model" if isinstance(record, RefreshRecord) else "full model"
    traces = [
        series("sizes tried", COLOURS[0], [point(trial) for trial in gate.trials]),
        series("chosen" if gate.passed else "not published", COLOURS[1], [point(gate)], "markers"),
        level(reference, ((smallest, 0), (candidates, 0)), "solid"),
        level("limit", ((smallest, limit), (candidates, limit)), "dash"),
    ]
    return size_chart(traces, f"AUC minus the {reference}'s")
