"""The report of `study`: each study's tables and figures."""

import html
from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from effselect.runs.comparison_figures import CellMeans
from effselect.runs.record_types import (
    StudyRecord,
)
from effselect.runs.report.page import Chart, axis, chart, colour, level, render, series
from effselect.scoring.mfcs import RISK, share_for_error

T = TypeVar("T")
Charts = dict[str, Chart]
"""By caption."""

BOUND_ERRORS = (0.001, 0.003, 0.01, 0.03)


class Figure(NamedTuple):
    draw: Callable[[StudyRecord, Sequence[CellMeans]], Charts]
    """From the record, and the means of the study's own cells."""
    needs_runs: bool = True


def write_study_report(path: Path, record: StudyRecord) -> None:
    means = {(mean.method, mean.model, mean.keep): mean for mean in record.means}
    charts: Charts = {}
    sections = []
    for number, study in enumerate(record.studies):
        cells, captions = [means[cell] for cell in study.cells], dict[str, str]()
        for figure in study.figures:
            for caption, drawn in FIGURES[figure].draw(record, cells).items():
                element = f"study-{number}-{len(captions)}"
                charts[element], captions[element] = drawn, caption
        sections.append(vars(study) | {"means": cells, "captions": captions})
    render(path, "study.html", record, {"charts": charts, "sections": sections, "gaps": record.against_full()})


def _grouped(entries: Sequence[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    return {name: [entry for entry in entries if key(entry) == name] for name in dict.fromkeys(map(key, entries))}


def _sweep(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    charts = {}
    for model, (full, *others) in _grouped(means, attrgetter("model")).items():
        for measure, title in (("auc", "Test AUC"), ("logloss", "Test logloss")):
            traces = [
                series(
                    method,
                    colour(number),
                    sorted((mean.values / full.values, getattr(mean, measure)) for mean in cells),
                )
                for number, (method, cells) in enumerate(_grouped(others, attrgetter("method")).items())
            ]
            traces.append(level("full model", ((0, getattr(full, measure)), (1, getattr(full, measure))), "dash"))
            charts[f"{title}, {model}"] = chart(traces, axis("Values kept", tickformat=".0%"), axis(title))
    return charts


def _bars(means: Sequence[CellMeans], parts: dict[str, Callable[[CellMeans], float]], title: str) -> Chart:
    labels = [f"{mean.method} {mean.keep}" for mean in means]
    traces = [
        {"type": "bar", "name": name, "x": labels, "y": [*map(part, means)], "marker": {"color": colour(number)}}
        for number, (name, part) in enumerate(parts.items())
    ]
    drawn = chart(traces, {"automargin": True}, axis(title))
    return drawn | {"layout": drawn["layout"] | {"barmode": "stack", "showlegend": len(parts) > 1}}


def _cost(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    times = {
        "selecting": lambda mean: mean.scoring_seconds,
        "training": lambda mean: mean.seconds - mean.scoring_seconds,
    }
    charts = {}
    for model, cells in _grouped(means, attrgetter("model")).items():
        charts[f"Time, {model}"] = _bars(cells, times, "Seconds")
        charts[f"Parameters, {model}"] = _bars(cells, {"parameters": lambda mean: mean.parameters}, "Parameters")
    return charts


def _differences(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    gaps = record.against_full()
    return {
        f"AUC against the full {model}": _bars(
            cells[1:],
            {"AUC": lambda mean: gaps[mean.method, mean.model, mean.keep].measure[0]},
            "Difference in test AUC",
        )
        for model, cells in _grouped(means, attrgetter("model")).items()
    }


def _embedding_map(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    traces = [
        series(html.escape(field["field"][:40], quote=False), colour(number), field["points"], "markers")
        | {"marker": {"color": colour(number), "size": 5}}
        for number, field in enumerate(record.embedding_map or [])
    ]
    return {"Warmed-up embeddings, by t-SNE": chart(traces, {"visible": False}, {"visible": False})}


def _sampling_bound(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    rows, samples = record.rows["train"], _grouped(record.warmup_samples or [], itemgetter("batches"))
    share_axis = axis("Share of the training rows", type="log", tickformat="~%")
    bound = [(error, share_for_error(rows, error)) for error in np.geomspace(BOUND_ERRORS[0], 0.1, 20).tolist()]
    by_error = [series("bound", colour(2), bound, "lines")] + [
        series(
            f"measured, {name}", colour(number), [(sample["deviation"], sample["share"]) for sample in cells], "markers"
        )
        for number, (name, cells) in enumerate(samples.items())
    ]
    risks = np.geomspace(0.001, 0.5, 20).tolist()
    by_risk = [
        series(
            f"ε = {error}",
            colour(number),
            [(risk, share_for_error(rows, error, risk)) for risk in risks],
            "lines",
        )
        for number, error in enumerate(BOUND_ERRORS)
    ]
    return {
        f"The share that a deviation needs, at δ = {RISK}": chart(
            by_error, axis("Deviation ε", type="log"), share_axis
        ),
        "The share that a confidence needs": chart(by_risk, axis("Risk δ", type="log"), share_axis),
    }


def _coverage(record: StudyRecord, means: Sequence[CellMeans]) -> Charts:
    traces = [
        series(name, colour(number), [(sample["share"], sample["coverage"]) for sample in cells])
        for number, (name, cells) in enumerate(_grouped(record.warmup_samples or [], itemgetter("batches")).items())
    ]
    x_axis, y_axis = axis("Share of the training rows", tickformat=".0%"), axis("Values seen", tickformat=".0%")
    return {"Values that the warm-up sees": chart(traces, x_axis, y_axis)}


FIGURES = {
    "table": Figure(lambda *_: {}),  # every study with runs has its table
    "sweep": Figure(_sweep),
    "cost": Figure(_cost),
    "differences": Figure(_differences),
    "embedding-map": Figure(_embedding_map, needs_runs=False),
    "sampling-bound": Figure(_sampling_bound, needs_runs=False),
    "coverage": Figure(_coverage, needs_runs=False),
}
