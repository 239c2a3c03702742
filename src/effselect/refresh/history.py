"""A few figures about each of a run's latest days, which `run.json` keeps as its `history`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from effselect.dataset import Dataset
from effselect.dataset.metrics import Outcomes
from effselect.reading.counting.leaks import field_leaks
from effselect.reading.schema import FieldRule, Schema
from effselect.reading.splits.events import event_times
from effselect.refresh.ledger import KEYS
from effselect.runs.figures import (
    Quality,
)
from effselect.runs.json_form import from_json, to_json
from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    SelectRecord,
)
from effselect.runs.run import Run

# Two weeks hold each weekday twice.
REMEMBERED_DAYS = 14
# Enough to measure a share to 0.2%.
SAMPLE_ROWS = 100_000
# A value seen this often in one stretch of rows is likely to come again.
RECURRING_COUNT = 10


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
    """How well the field alone predicts the label."""
    implied: float
    """The share of a class's rows whose label the field's value implies."""


@dataclass(frozen=True, kw_only=True)
class Day:
    rows: int
    click_rate: float
    auc: float
    """Of the previous model on the day's rows; for a first run, of its own model on its validation rows."""
    auc_error: float
    foreseen_auc: float
    """What `auc` would be if the labels were drawn from the model's predictions."""
    fields: dict[str, FieldFigures]
    is_first: bool = False
    """A first run cannot show how ids come and go, so its `unknown` shares are rough."""
    accepted: bool = False
    """Whether it took `--accept-shift` to publish the day."""
    renamed: Sequence[str] = ()
    """The fields whose known values came in another spelling or column."""


def first_day(dataset: Dataset, schema: Schema, values: pl.DataFrame, valid: Quality) -> Day:
    """`values` are the dataset's candidates, and `valid` is the model's quality on the validation rows."""
    train = dataset.train
    return _first(
        valid,
        rows=len(train),
        click_rate=float(np.average(train.labels, weights=train.weights)),
        fields=_field_figures(dataset, schema, values, None),
    )


def next_day(dataset: Dataset, schema: Schema, values: pl.DataFrame, is_known: np.ndarray, before: Outcomes) -> Day:
    """`before` is the previous model's on the training rows, and `is_known` says which ids the run has seen."""
    return Day(
        rows=len(before.labels),
        click_rate=float(np.average(before.labels, weights=before.weights)),
        auc=before.auc(),
        auc_error=before.auc_error(),
        foreseen_auc=_foreseen_auc(before.calibration_curve()),
        fields=_field_figures(dataset, schema, values, is_known),
    )


def history_of(run: Run, ledger: pl.DataFrame) -> list[Day]:
    """The oldest day first. A run that was stored without a history starts one from its own figures."""
    record = run.typed_record
    if isinstance(record, SelectRecord) and record.history:
        return from_json(list[Day], record.history)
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
    return [_first(valid, rows=rows, click_rate=rate, fields=fields)]


def recorded(history: list[Day]) -> list[JsonObject]:
    return to_json(history[-REMEMBERED_DAYS:])


def _first(valid: Quality, *, rows: int, click_rate: float, fields: dict[str, FieldFigures]) -> Day:
    foreseen = _foreseen_auc(valid.calibration_curve)
    return Day(
        rows=rows,
        click_rate=click_rate,
        auc=valid.auc,
        auc_error=valid.auc_error,
        foreseen_auc=foreseen,
        fields=fields,
        is_first=True,
    )


def _foreseen_auc(calibration_curve: list[tuple[float, float]]) -> float:
    predicted = np.array([mean for mean, _ in calibration_curve])
    labels, weights = np.repeat([1, 0], len(predicted)), np.concatenate([predicted, 1 - predicted])
    return Outcomes(np.tile(predicted, 2), labels, weights).auc()


def _field_figures(
    dataset: Dataset, schema: Schema, values: pl.DataFrame, is_known: np.ndarray | None
) -> dict[str, FieldFigures]:
    """Without `is_known`, the latest fifth of the rows stands for a new day, and the first half for the past."""
    layout, leaks = dataset.layout, field_leaks(dataset)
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
            auc=leaks[field.name].auc,
            implied=leaks[field.name].implied_share,
        )
    return figures


def _level(rule: FieldRule, values: pl.Series, counts: np.ndarray) -> float | None:
    if rule.transform != "bins":
        return None
    positions = {name: (place + 0.5) / (len(rule.bins) - 1) for place, name in enumerate(rule.bins[1:])}
    pairs = [(positions[value], count) for value, count in zip(values, counts, strict=True) if value in positions]
    total = sum(count for _, count in pairs)
    return float(sum(position * count for position, count in pairs) / total) if total else None
