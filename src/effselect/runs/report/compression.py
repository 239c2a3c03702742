"""The report of `compress` and `compress_model`."""

from pathlib import Path

from effselect.runs import compression_summary
from effselect.runs.gate_figures import BytesVerdict
from effselect.runs.record_types import CompressRecord
from effselect.runs.report.page import (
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


def write_compression_report(path: Path, record: CompressRecord) -> None:
    charts = {}
    for number, head in enumerate(record.head_names):
        charts[chart_id("size", number)] = _gate_chart(record, head)
        if record.test_metrics:
            charts[chart_id("calibration", number)] = models_calibration_chart(record, head)
    context = {
        "charts": charts,
        "errors": INTERVAL_ERRORS,
        "headline": compression_summary.saving(record),
        "reference": compression_summary.full_name(record),
        "changes": compression_summary.changes(record.gate),
    }
    render(path, "compression.html", record, context)


def _gate_chart(record: CompressRecord, head: str) -> Chart:
    gate, reference = record.gate, compression_summary.full_name(record)

    def points(verdicts: list[BytesVerdict]) -> list[tuple[float, float, float]]:
        changes = [(verdict.bytes, compression_summary.changes(verdict)[head].drop) for verdict in verdicts]
        return [(size, change.value, INTERVAL_ERRORS * change.error) for size, change in changes]

    others = [trial for trial in gate.trials if trial.bytes != gate.bytes]
    sizes = [record.bytes["full"].table, gate.bytes, *(trial.bytes for trial in others)]
    limit = compression_summary.changes(gate)[head].limit
    traces = [
        level(reference, ((min(sizes), 0), (max(sizes), 0)), "solid"),
        level("limit", ((min(sizes), limit), (max(sizes), limit)), "dash", MISSED),
        *markers("failed", MISSED, points([trial for trial in others if not trial.passed]), "x"),
        *markers("passed", SELECTED, points([trial for trial in others if trial.passed]), "circle-open"),
        *markers("selected", SELECTED, points([gate]), "circle", 12),
    ]
    return size_chart(traces, f"Change in {measure_name(record.is_label(head))} from the {reference}", size="Bytes")
