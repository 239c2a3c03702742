"""Rendering a page, and the charts that several reports use.

Plotly reads its labels as markup, so users' text is escaped before it becomes one.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    TableRecord,
    TrainingRecord,
)
from effselect.runs.summary import STAGES, caveats
from effselect.runs.wording import share_text, size_text

Chart = dict[str, Any]

INTERVAL_ERRORS = 1.96
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31")
GREY = "#6b7280"


def render(path: Path, template: str, record: TrainingRecord, context: JsonObject) -> None:
    environment = Environment(
        loader=PackageLoader("effselect.runs.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": size_text,
        "share": share_text,
        "thousands": "{:,.0f}".format,
        "metric": "{:.4f}".format,
        "signed": "{:+.4f}".format,
    }
    stages = [(STAGES[name], seconds) for name, seconds in record.seconds.items()]
    page = environment.get_template(template).render(
        context, record=record, caveats=caveats(record), stages=stages, plotly=get_plotlyjs()
    )
    path.write_text(page, encoding="utf-8")


def series(name: str, colour: str, points: Sequence[Sequence[float | None]], mode: str = "lines+markers") -> Chart:
    """`points` are (x, y), or (x, y, half the interval)."""
    x, y, *margins = zip(*points, strict=True)
    trace = {
        "name": name,
        "x": x,
        "y": y,
        "mode": mode,
        "marker": {"color": colour, "size": 8},
        "line": {"color": colour},
    }
    return trace | ({"error_y": {"array": margins[0], "color": colour, "thickness": 1.2}} if margins else {})


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def axis(title: str, **more: Any) -> Chart:
    return {"title": {"text": title}} | more


def level(name: str, ends: tuple[tuple[float, float], tuple[float, float]], dash: str) -> Chart:
    return series(name, GREY, ends, "lines") | {"line": {"color": GREY, "dash": dash, "width": 1}}


def size_chart(traces: Sequence[Chart], measure: str) -> Chart:
    size_axis = {
        "title": {"text": "Table rows besides OOV"},
        "type": "log",
        "dtick": "D2",
        "tickformat": "~s",
    }
    return chart(traces, size_axis, {"title": {"text": measure}, "tickformat": ".3f"})


def calibration_curves(record: TableRecord, head: str) -> dict[str, list[tuple[float, float]]]:
    """By model."""
    return {name: splits.test.heads[head].calibration_curve for name, splits in record.metrics.items()}


def calibration_chart(curves: Mapping[str, Sequence[Sequence[float]]]) -> Chart:
    top = max(max(point) for curve in curves.values() for point in curve)
    traces = [series(name, colour(n), curve) for n, (name, curve) in enumerate(curves.items())]
    return chart(
        [*traces, level("ideal", ((0, 0), (top, top)), "dot")],
        {"title": {"text": "Predicted rate, by tenth of the test rows"}},
        {"title": {"text": "Observed rate"}},
    )


def chart(traces: Sequence[Chart], x_axis: Chart, y_axis: Chart) -> Chart:
    layout = {
        "xaxis": x_axis | {"zeroline": False},
        "yaxis": y_axis | {"zeroline": False, "automargin": True},
        "margin": {"l": 60, "r": 10, "t": 10, "b": 50},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "font": {"family": "system-ui, sans-serif"},
        "showlegend": True,
    }
    return {"data": traces, "layout": layout}
