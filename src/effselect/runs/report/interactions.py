"""The report of `interactions`."""

from pathlib import Path

import polars as pl

from effselect.runs.figures import LONE_LABEL
from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    InteractionsRecord,
)
from effselect.runs.report.page import (
    REFERENCE,
    SELECTED,
    Chart,
    axis,
    chart,
    colour,
    models_calibration_chart,
    render,
    series,
)

LISTED_BEYOND_KEPT = 10
MAX_LISTED = 200
MAPPED_FIELDS = 50


def write_interactions_report(path: Path, record: InteractionsRecord, ranked: pl.DataFrame) -> None:
    charts = {"curves": _learning_chart(record), "calibration": models_calibration_chart(record, LONE_LABEL)}
    pairs = ranked.filter(order=2)
    if pairs["triples_rank"].is_not_null().all():
        charts["priority"] = _priority_chart(pairs, len(record.fields))
    orders = {
        order: of_order.head(min(int(of_order["kept"].sum()) + LISTED_BEYOND_KEPT, MAX_LISTED)).to_dicts()
        for (order,), of_order in ranked.group_by("order", maintain_order=True)
    }
    render(path, "interactions.html", record, {"charts": charts, "orders": orders, **_heat_map(record, pairs)})


def _learning_chart(record: InteractionsRecord) -> Chart:
    colours = [SELECTED, REFERENCE, *map(colour, range(1, len(record.models)))]  # the first baseline is `full`
    traces = [
        series(model.name, colours[number], [(check.epoch, check.auc) for check in model.curve], "lines+markers")
        for number, model in enumerate(record.models)
    ]
    return chart(traces, axis("Epoch"), axis("Validation AUC", tickformat=".3f"))


def _priority_chart(pairs: pl.DataFrame, fields: int) -> Chart:
    all_pairs = fields * (fields - 1) / 2
    points = [(number / all_pairs, rank) for number, rank in enumerate(pairs["triples_rank"], 1)]
    trace = series("pairs", colour(0), points, "markers") | {"marker": {"color": colour(0), "size": 5}}
    return chart([trace], axis("A pair's relative rank (0 is best)"), axis("Mean relative rank of its triples"))


def _heat_map(record: InteractionsRecord, pairs: pl.DataFrame) -> JsonObject:
    """The fields of the best pairs, in their own order, and each pair's score as a share of the best."""
    best = set(list(dict.fromkeys(name for pair in pairs["fields"].to_list() for name in pair))[:MAPPED_FIELDS])
    scores = {frozenset(fields): score for fields, score in pairs.select("fields", "score").rows()}
    names, top = [field.name for field in record.fields if field.name in best], max(scores.values()) or 1
    rows = [[scores.get(frozenset((first, second)), 0) for second in names] for first in names]
    return {"mapped": names, "heat": rows, "hottest": top}
