"""The report of `compare`."""

from collections.abc import Sequence
from pathlib import Path

from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    CompareRecord,
)
from effselect.runs.report.page import Chart, calibration_chart, colour, level, render, series, size_chart


def write_comparison_report(path: Path, record: CompareRecord, results: Sequence[JsonObject]) -> None:
    settings = record.settings
    # Sizes, fields and calibration hardly depend on the seed, so the first one stands for all.
    first_split = [result for result in results if result["seed"] == settings["seed"]]
    curves = {
        f"{result['method']} {result['keep']}": result["calibration_curve"]
        for result in first_split
        if result["model"] == settings["models"][0]
        and (result["method"] == "full" or result["keep"] == settings["keep"][0])
    }
    charts = {f"size-{model}": _size_chart(record, model) for model in settings["models"]}
    render(
        path,
        "comparison.html",
        record,
        {"charts": charts | {"calibration": calibration_chart(curves)}, "first_split": first_split},
    )


def _size_chart(record: CompareRecord, model: str) -> Chart:
    """Intervals are of the difference from the full model, which cancels the luck of each split."""
    full, *means = (mean for mean in record.means if mean.model == model)
    gaps = record.against_full()
    means.sort(key=lambda mean: mean.values)
    methods = [method for method in record.settings["methods"] if method != full.method]
    traces = [
        series(
            method,
            colour(number),
            [
                (max(mean.values, 1), mean.auc, gaps[method, model, mean.keep].auc_margin)
                for mean in means
                if mean.method == method
            ],
        )
        for number, method in enumerate(methods)
    ]
    smallest = max(means[0].values, 1) if means else 1
    return size_chart(
        [*traces, level("full model", ((smallest, full.auc), (full.values, full.auc)), "dash")],
        "Test AUC",
    )
