"""Rendering a page, and the charts that several reports use.

Plotly reads its labels as markup, so users' text is escaped before it becomes one.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from effselect.runs.record import JsonObject
from effselect.runs.record_types import ModelRecord, TrainingRecord
from effselect.runs.serving_figures import serving_sentences
from effselect.runs.summary import STAGES, caveats
from effselect.runs.wording import (
    change_text,
    drop_text,
    for_head,
    measure_name,
    measure_text,
    ratio_text,
    share_text,
    size_text,
)

Chart = dict[str, Any]

INTERVAL_ERRORS = 1.96
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31")
SELECTED, FREQUENCY_CUTOFF = COLOURS[0], COLOURS[4]
REFERENCE = "#6b7280"
"""What others are measured against: the full model, the previous one, and the ideal."""
MISSED = "#b91c1c"
"""The gate's limit, and the sizes that failed it."""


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
        "ratio": ratio_text,
        "thousands": "{:,.0f}".format,
        "metric": "{:.4f}".format,
        "signed": "{:+.4f}".format,
        "for_head": for_head,
        "is_label": record.is_label,
    }
    environment.globals |= {
        function.__name__: function for function in (chart_id, measure_name, measure_text, drop_text, change_text)
    }
    environment.globals["colours"] = {
        "selected": SELECTED,
        "reference": REFERENCE,
        "cutoff": FREQUENCY_CUTOFF,
        "missed": MISSED,
    }
    stages = [(STAGES[name], seconds) for name, seconds in record.stage_seconds.items()]
    page = environment.get_template(template).render(
        context,
        record=record,
        caveats=caveats(record),
        serving=serving_sentences(record),
        stages=stages,
        plotly=get_plotlyjs(),
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")  # a file's name may be no UTF-8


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


def markers(name: str, colour: str, points: Sequence[Sequence[float]], symbol: str, size: int = 8) -> list[Chart]:
    """One series, or none where there are no points."""
    marker = {"color": colour, "symbol": symbol, "size": size}
    return [series(name, colour, points, "markers") | {"marker": marker}] if points else []


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def axis(title: str, **more: Any) -> Chart:
    return {"title": {"text": title}} | more


def level(
    name: str, ends: tuple[tuple[float, float], tuple[float, float]], dash: str, colour: str = REFERENCE
) -> Chart:
    return series(name, colour, ends, "lines") | {"line": {"color": colour, "dash": dash, "width": 1}}


def size_chart(traces: Sequence[Chart], measure: str, tick_format: str = "", size: str = "Table rows") -> Chart:
    size_axis = axis(size, type="log", dtick="D2", tickformat="~s")
    return chart(traces, size_axis, axis(measure, tickformat=tick_format))


def chart_id(name: str, head_number: int) -> str:
    """Heads go by number, since their names are the user's text."""
    return f"{name}-{head_number}" if head_number else name


def models_calibration_chart(record: ModelRecord, head: str) -> Chart:
    curves = {name: test.heads[head].calibration_curve for name, test in record.test_metrics.items()}
    colours = [SELECTED if name == "selected" else REFERENCE for name in curves]
    return calibration_chart(curves, colours, is_label=record.is_label(head))


def calibration_chart(
    curves: Mapping[str, Sequence[Sequence[float]]], colours: Sequence[str], *, is_label: bool
) -> Chart:
    numbers = [number for curve in curves.values() for point in curve for number in point]
    low, high, noun = 0 if is_label else min(numbers), max(numbers), "rate" if is_label else "mean"
    traces = [series(name, colour, curve) for (name, curve), colour in zip(curves.items(), colours, strict=True)]
    return chart(
        [*traces[::-1], level("ideal", ((low, low), (high, high)), "dot")],
        axis(f"Predicted {noun}, by tenth of the test rows"),
        axis(f"Observed {noun}"),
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
