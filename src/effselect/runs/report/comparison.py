"""The report of `compare`."""

from collections.abc import Sequence
from pathlib import Path

from effselect.runs.comparison_figures import heads_of
from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    CompareRecord,
)
from effselect.runs.report.page import (
    REFERENCE,
    Chart,
    calibration_chart,
    chart_id,
    colour,
    level,
    render,
    series,
    size_chart,
)
from effselect.runs.wording import measure_name


def write_comparison_report(path: Path, record: CompareRecord, results: Sequence[JsonObject]) -> None:
    settings = record.settings
    # Sizes, fields and calibration hardly depend on the seed, so the first one stands for all.
    first_split = [result for result in results if result["seed"] == settings["seed"]]
    calibrated = [
        result
        for result in first_split
        if result["model"] == settings["models"][0]
        and (result["method"] == "full" or result["keep"] == settings["keep"][0])
    ]
    charts = {}
    for number, head in enumerate(record.head_names):
        curves = {f"{each['method']} {each['keep']}": heads_of(each)[head]["calibration_curve"] for each in calibrated}
        colours = [_colour(record, result["method"]) for result in calibrated]
        charts[chart_id("calibration", number)] = calibration_chart(curves, colours, is_label=record.is_label(head))
        charts |= {chart_id(f"size-{model}", number): _size_chart(record, model, head) for model in settings["models"]}
    render(path, "comparison.html", record, {"charts": charts, "first_split": first_split})


def _colour(record: CompareRecord, method: str) -> str:
    return REFERENCE if method == "full" else colour(record.settings["methods"].index(method))


def _size_chart(record: CompareRecord, model: str, head: str) -> Chart:
    """Intervals are of the difference from the full model, which cancels the luck of each split."""
    full, *means = (mean for mean in record.means if mean.model == model)
    gaps = record.against_full(head)
    means.sort(key=lambda mean: mean.values)
    methods = [method for method in record.settings["methods"] if method != full.method]
    traces = [
        series(
            method,
            _colour(record, method),
            [
                (max(mean.values, 1), mean.measure(head), gaps[method, model, mean.keep].measure[1])
                for mean in means
                if mean.method == method
            ],
        )
        for method in methods
    ]
    smallest = max(means[0].values, 1) if means else 1
    return size_chart(
        [*traces, level("full model", ((smallest, full.measure(head)), (full.values, full.measure(head))), "dash")],
        f"Test {measure_name(record.is_label(head))}",
    )
