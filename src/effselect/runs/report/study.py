"""The report of `study`: each study's tables and figures."""

import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from effselect.runs.record import Record
from effselect.runs.report.page import Chart, axis, chart, colour, level, render, series
from effselect.scoring.mfcs import RISK, share_for_error

Charts = dict[str, Chart]
"""By caption."""

BOUND_ERRORS = (0.001, 0.003, 0.01, 0.03)


class Figure(NamedTuple):
    draw: Callable[[Record, Sequence[Record]], Charts]
    """From the record, and the means of the study's own cells."""
    needs_runs: bool = True


def write_study_report(path: Path, record: Record) -> None:
    margins = {_cell(gap): gap for gap in record["differences"] if gap["other"] == "full"}
    means = {_cell(mean): mean | {"gap": margins.get(_cell(mean))} for mean in record["means"]}
    charts: Charts = {}
    sections = []
    for number, study in enumerate(record["studies"]):
        own = [means[tuple(cell)] for cell in study["cells"]]
        drawn = [pair for figure in study["figures"] for pair in FIGURES[figure].draw(record, own).items()]
        places = [f"study-{number}-{place}" for place in range(len(drawn))]
        charts |= {place: figure for place, (_, figure) in zip(places, drawn, strict=True)}
        sections.append(
            study
            | {"means": own, "captions": {place: caption for place, (caption, _) in zip(places, drawn, strict=True)}}
        )
    render(path, "study.html", record, {"charts": charts, "sections": sections})


def _cell(entry: Record) -> tuple[str, str, str]:
    return entry["method"], entry["model"], entry["keep"]


def _by(name: str, entries: Sequence[Record]) -> dict[str, list[Record]]:
    return {key: [own for own in entries if own[name] == key] for key in dict.fromkeys(own[name] for own in entries)}


def _sweep(record: Record, means: Sequence[Record]) -> Charts:
    charts = {}
    for model, (full, *others) in _by("model", means).items():
        for measure, title in (("auc", "Test AUC"), ("logloss", "Test logloss")):
            traces = [
                series(method, colour(number), sorted((own["values"] / full["values"], own[measure]) for own in cells))
                for number, (method, cells) in enumerate(_by("method", others).items())
            ]
            traces.append(level("full model", ((0, full[measure]), (1, full[measure])), "dash"))
            charts[f"{title}, {model}"] = chart(traces, axis("Values kept", tickformat=".0%"), axis(title))
    return charts


def _bars(means: Sequence[Record], parts: dict[str, Callable[[Record], float]], title: str) -> Chart:
    labels = [f"{mean['method']} {mean['keep']}" for mean in means]
    traces = [
        {"type": "bar", "name": name, "x": labels, "y": [*map(part, means)], "marker": {"color": colour(number)}}
        for number, (name, part) in enumerate(parts.items())
    ]
    drawn = chart(traces, {"automargin": True}, axis(title))
    return drawn | {"layout": drawn["layout"] | {"barmode": "stack", "showlegend": len(parts) > 1}}


def _cost(record: Record, means: Sequence[Record]) -> Charts:
    times = {
        "selecting": lambda mean: mean["scoring_seconds"],
        "training": lambda mean: mean["seconds"] - mean["scoring_seconds"],
    }
    charts = {}
    for model, own in _by("model", means).items():
        charts[f"Time, {model}"] = _bars(own, times, "Seconds")
        charts[f"Parameters, {model}"] = _bars(own, {"parameters": lambda mean: mean["parameters"]}, "Parameters")
    return charts


def _differences(record: Record, means: Sequence[Record]) -> Charts:
    return {
        f"AUC against the full {model}": _bars(
            own[1:], {"AUC": lambda mean: mean["gap"]["auc"]}, "Difference in test AUC"
        )
        for model, own in _by("model", means).items()
    }


def _embedding_map(record: Record, means: Sequence[Record]) -> Charts:
    traces = [
        series(html.escape(own["field"][:40], quote=False), colour(number), own["points"], "markers")
        | {"marker": {"color": colour(number), "size": 5}}
        for number, own in enumerate(record["embedding_map"])
    ]
    return {"Warmed-up embeddings, by t-SNE": chart(traces, {"visible": False}, {"visible": False})}


def _sampling_bound(record: Record, means: Sequence[Record]) -> Charts:
    rows, samples = record["rows"]["train"], _by("batches", record["warmup_samples"])
    share_axis = axis("Share of the training rows", type="log", tickformat="~%")
    bound = [(error, share_for_error(rows, error)) for error in np.geomspace(BOUND_ERRORS[0], 0.1, 20).tolist()]
    by_error = [series("bound", colour(2), bound, "lines")] + [
        series(f"measured, {name}", colour(number), [(own["deviation"], own["share"]) for own in cells], "markers")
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


def _coverage(record: Record, means: Sequence[Record]) -> Charts:
    traces = [
        series(name, colour(number), [(own["share"], own["coverage"]) for own in cells])
        for number, (name, cells) in enumerate(_by("batches", record["warmup_samples"]).items())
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
