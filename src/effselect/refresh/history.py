"""A few figures about each of a run's latest days, which `run.json` keeps as its `history`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from effselect.dataset import Dataset
from effselect.dataset.metrics import Predictions
from effselect.reading.counting.leaks import Leak, field_leaks
from effselect.reading.schema import FieldRule, Schema
from effselect.reading.splits.events import event_times
from effselect.refresh.head_figures import HeadFigures, foreseen_auc
from effselect.refresh.ledger import KEYS
from effselect.runs.figures import (
    Quality,
)
from effselect.runs.json_form import from_json, to_json
from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    RefreshableRecord,
)
from effselect.runs.run import Run

# Two weeks hold each weekday twice.
REMEMBERED_DAYS = 14
# Enough to measure a share to 0.2%.
SAMPLE_ROWS = 100_000
# A value seen this often in one stretch of rows is likely to come again.
RECURRING_COUNT = 10
# A lone label's figures are recorded among the day's own, under these keys.
LONE_LABEL_KEYS = {"click_rate": "mean", "auc": "auc", "auc_error": "auc_error", "foreseen_auc": "foreseen_auc"}


@dataclass(frozen=True, kw_only=True)
class FieldFigures:
    """`missing` is a share of all the field's cells; the others describe the cells that hold a value."""

    missing: float
    unknown: float
    """The share whose value the run had not seen before."""
    commonest: float
    """The share of the most frequent value."""
    level: float | None
    """For bins, their mean position from 0 to 1. The lowest is left out, since no change of unit moves a zero."""
    changing: float
    """How often a row's value differs from that of the row before. For a weekday it is near 0."""
    auc: float
    """How well the field alone predicts the target that it predicts best."""
    implied: float
    """The share of a class's rows whose label the field's value implies."""


@dataclass(frozen=True, kw_only=True)
class Day:
    rows: int
    heads: list[HeadFigures]
    fields: dict[str, FieldFigures]
    is_first: bool = False
    """A first run cannot show how ids come and go, so its `unknown` shares are rough."""
    accepted: bool = False
    """Whether it took `--accept-shift` to publish the day."""
    renamed: Sequence[str] = ()
    """The fields whose known values came in another spelling or column."""


def first_day(dataset: Dataset, schema: Schema, values: pl.DataFrame, valid: Predictions) -> Day:
    """`values` are the dataset's candidates, and `valid` the model's predictions for the validation rows."""
    return _day(dataset, schema, values, None, valid)


def next_day(dataset: Dataset, schema: Schema, values: pl.DataFrame, is_known: np.ndarray, before: Predictions) -> Day:
    """`before` are the previous model's for the training rows, and `is_known` says which ids the run has seen."""
    return _day(dataset, schema, values, is_known, before)


def history_of(run: Run, ledger: pl.DataFrame) -> list[Day]:
    """The oldest day first. A run that was stored without a history starts one from its own figures."""
    record = run.typed_record
    if isinstance(record, RefreshableRecord) and record.history:
        return from_json(list[Day], [_with_heads(day) for day in record.history])
    rows, valid = record.rows["train"], record.metrics["selected"].valid
    assert isinstance(valid, Quality), "a run without a history has one label"
    rate = record.positives["train"] / rows
    if run.schema.weight:
        rate = float(np.mean([observed for _, observed in valid.calibration_curve]))
    fields = {}
    for rule, stored in zip(run.schema.fields, record.fields, strict=True):
        seen = ledger.filter(field=rule.vocabulary).select(*KEYS, "occurrences")
        filled = seen.drop_nulls("value")
        counts = filled["occurrences"].to_numpy().astype(float)
        cells = max(float(seen["occurrences"].sum()), rows)  # a first run's ledger lacks the rare values
        missing = float(seen.filter(pl.col("value").is_null())["occurrences"].sum()) / cells
        filled_cells = max(cells * (1 - missing), 1)
        recurring = counts[counts >= RECURRING_COUNT].sum() / filled_cells
        fields[rule.name] = FieldFigures(
            missing=missing,
            unknown=float(np.clip(min(stored.valid_oov_share / max(1 - missing, 1e-9), 1 - recurring), 0, 1)),
            commonest=float(counts.max(initial=0) / filled_cells),
            level=_level(rule, filled["value"], counts),
            changing=float(len(counts) > 1),
            auc=valid.auc,
            implied=0.0,
        )
    foreseen = foreseen_auc(valid.calibration_curve)
    label = HeadFigures(mean=rate, auc=valid.auc, auc_error=valid.auc_error, foreseen_auc=foreseen)
    return [Day(rows=rows, heads=[label], fields=fields, is_first=True)]


def recorded(history: list[Day]) -> list[JsonObject]:
    days: list[JsonObject] = to_json(history[-REMEMBERED_DAYS:])
    if len(history[-1].heads) == 1 and not history[-1].heads[0].number:
        for day in days:
            (label,) = day.pop("heads")
            day |= {key: label[name] for key, name in LONE_LABEL_KEYS.items()}
    return days


def _with_heads(day: JsonObject) -> JsonObject:
    return day if "heads" in day else day | {"heads": [{name: day[key] for key, name in LONE_LABEL_KEYS.items()}]}


def _day(
    dataset: Dataset, schema: Schema, values: pl.DataFrame, is_known: np.ndarray | None, judged: Predictions
) -> Day:
    train, heads, leaks = dataset.train, [], []
    for number, rows in enumerate(Predictions.constant(train.targets).heads):
        leaks.append(field_leaks(dataset, train.for_head(number)))
        missing = 0.0 if dataset.task.is_one_label else float(np.mean(rows.row_weights() == 0))
        field_aucs = {name: leak.auc for name, leak in leaks[-1].items()}
        heads.append(HeadFigures.of(rows, judged.heads[number], missing, field_aucs))
    fields = _field_figures(dataset, schema, values, is_known, leaks)
    return Day(rows=len(train), heads=heads, fields=fields, is_first=is_known is None)


def _field_figures(
    dataset: Dataset, schema: Schema, values: pl.DataFrame, is_known: np.ndarray | None, leaks: list[dict[str, Leak]]
) -> dict[str, FieldFigures]:
    """Without `is_known`, the latest fifth of the rows stands for a new day, and the first half for the past."""
    layout = dataset.layout
    batch = dataset.train.fetched(dataset.train.spread_rows(SAMPLE_ROWS))
    times = event_times(dataset) if is_known is None else None
    order = np.argsort(times["train"][batch.rows], kind="stable") if times else slice(None)
    is_value = layout.value_mask()
    is_missing = np.zeros(layout.table_rows, bool)
    is_missing[is_value] = values["value"].is_null().to_numpy()
    singles, figures = iter(batch.single_ids(len(layout.single_fields))[order].T), {}
    for number, (field, rule) in enumerate(zip(layout.fields, schema.fields, strict=True)):
        cells = batch.list_ids(number)[0] if field.multi_valued else next(singles)
        ids = cells[~is_missing[cells]]
        if is_known is None:
            latest = ids[len(ids) * 4 // 5 :]
            known = is_value[latest] & np.isin(latest, ids[: len(ids) // 2])
        else:
            known = is_known[ids]
        distinct, counts = np.unique(ids[is_value[ids]], return_counts=True)
        figures[field.name] = FieldFigures(
            missing=1 - len(ids) / len(cells),
            unknown=float(1 - known.sum() / max(len(known), 1)),
            commonest=float(counts.max(initial=0) / max(len(ids), 1)),
            level=_level(rule, values["value"].gather(distinct - field.vocabulary - 1), counts),
            changing=np.count_nonzero(np.diff(ids)) / max(len(ids), 1),
            auc=max(of_head[field.name].auc for of_head in leaks),
            implied=max(of_head[field.name].implied_share for of_head in leaks),
        )
    return figures


def _level(rule: FieldRule, values: pl.Series, counts: np.ndarray) -> float | None:
    if rule.transform != "bins":
        return None
    positions = {name: (place + 0.5) / (len(rule.bins) - 1) for place, name in enumerate(rule.bins[1:])}
    pairs = [(positions[value], count) for value, count in zip(values, counts, strict=True) if value in positions]
    total = sum(count for _, count in pairs)
    return float(sum(position * count for position, count in pairs) / total) if total else None
