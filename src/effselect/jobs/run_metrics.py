"""The figures that a run records."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from effselect.dataset import Dataset, Layout, RowMap
from effselect.dataset.metrics import Estimate, Predictions, quality_drop
from effselect.dataset.row_map import BYTES_PER_ROW_NUMBER, BYTES_PER_WEIGHT
from effselect.jobs.head_metrics import by_head, of_lone_label, quality
from effselect.learners.built_in import BuiltInLearner
from effselect.models.click_model import ClickModel
from effselect.runs.coverage import Coverage
from effselect.runs.exports.lookup_bytes import exact_lookup_bytes
from effselect.runs.figures import (
    Bytes,
    FieldUsage,
    ModelQuality,
    ServingFigures,
    TrainingFigures,
)
from effselect.selection.gate import Predictor

# Enough timings for a median that ignores the warm-up, in too little time to slow a job.
LEAST_TIMINGS, MOST_TIMINGS, TIMING_SECONDS = 5, 31, 0.02


class HeldOut(NamedTuple):
    valid: Predictions
    test: Predictions


def held_out(learner: Predictor, dataset: Dataset) -> HeldOut:
    return HeldOut(learner.predict(dataset.valid), learner.predict(dataset.test))


@dataclass(frozen=True)
class Evaluation:
    """The fields of a `TableRecord` that say how its model trained and how it does."""

    metrics: dict[str, ModelQuality]
    training: TrainingFigures | None
    test_auc_drop: Estimate | None
    test_drops: dict[str, Estimate] | None


def evaluated(selected: BuiltInLearner, full: BuiltInLearner | None, dataset: Dataset) -> Evaluation:
    models = {"selected": selected} | ({"full": full} if full else {})
    return evaluation_of(selected, dataset, {name: held_out(learner, dataset) for name, learner in models.items()})


def evaluation_of(trained: BuiltInLearner | None, dataset: Dataset, outcomes: dict[str, HeldOut]) -> Evaluation:
    """`outcomes` are by model: those of `selected`, then those of any model that it is measured against."""
    tests = [test.heads for _, test in outcomes.values()]
    drops = list(map(quality_drop, tests[1], tests[0])) if len(tests) > 1 else None
    return Evaluation(
        {
            name: ModelQuality(quality(valid, dataset.valid.groups), quality(test, dataset.test.groups))
            for name, (valid, test) in outcomes.items()
        },
        _training_figures(trained) if trained else None,
        of_lone_label(dataset.task, drops),
        by_head(dataset.task, drops),
    )


def _training_figures(trained: BuiltInLearner) -> TrainingFigures:
    device, history = trained.trainer.device, trained.history
    return TrainingFigures(
        str(device.place), device.precision, history.rows_per_second, history.best.epoch, history.checks
    )


def serving_figures(name: str, trained: BuiltInLearner) -> ServingFigures:
    """The speed is the better of two passes over the encoded test rows, since the first warms up."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        outcomes = trained.predict(trained.dataset.test).only
        seconds.append(time.perf_counter() - started)
    return ServingFigures(
        name=name,
        auc=outcomes.auc(),
        logloss=outcomes.loss(),
        bytes=model_bytes(trained.model),
        predicted_rows_per_second=len(trained.dataset.test) / min(seconds),
        training_seconds=trained.history.seconds,
        curve=trained.history.checks,
    )


def model_bytes(model: ClickModel) -> Bytes:
    lookup = exact_lookup_bytes(model.layout.values, model.options.columns, model.layout.hashed)
    return Bytes(table=model.table.nbytes, weights=model.parameter_count * BYTES_PER_WEIGHT, lookup=lookup)


def row_seconds(model: ClickModel) -> float:
    """The median time from one row's vectors to its outputs."""
    vectors, seconds = model.table[:1].repeat(len(model.layout.fields), 1)[None], list[float]()
    with torch.no_grad():
        while len(seconds) < LEAST_TIMINGS or (len(seconds) < MOST_TIMINGS and sum(seconds) < TIMING_SECONDS):
            started = time.perf_counter()
            model.calibrated(model.backbone(vectors)).cpu()
            seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def table_bytes(
    scores: pl.DataFrame, layout: Layout, columns: int, model: ClickModel | None, full: ClickModel | None = None
) -> dict[str, Bytes]:
    """Before and after. A vocabulary is its values' text and a row number for each."""

    def sized(rows: Layout, value_bytes: pl.Series) -> Bytes:
        table = rows.table_rows * columns * BYTES_PER_WEIGHT
        weights = table + (model.parameter_count - model.table.numel()) * BYTES_PER_WEIGHT if model else None
        return Bytes(table, int(value_bytes.sum()), weights, exact_lookup_bytes(rows.values, columns, rows.hashed))

    value_bytes = scores["value"].str.len_bytes().fill_null(0).cast(pl.Int64) + BYTES_PER_ROW_NUMBER
    counts = dict(scores["field"].value_counts().rows())
    candidates = tuple(counts.get(name, 0) for name in layout.vocabularies)
    before = sized(replace(layout, values=candidates, hashed=(0,) * len(candidates)), value_bytes)
    return {
        "full": replace(model_bytes(full), vocabulary=before.vocabulary) if full else before,
        "selected": sized(layout, value_bytes.filter(scores["kept"])),
    }


def field_usage(dataset: Dataset, row_map: RowMap, scores: pl.DataFrame, columns: int) -> list[FieldUsage]:
    has_row, layout = row_map.kept, row_map.layout
    coverage = Coverage(dataset.layout)
    for batch in dataset.valid.batches(16_384):
        coverage.add(batch, has_row)
    kept_traffic, traffic = (
        np.add.reduceat(counts, dataset.layout.starts) for counts in (dataset.counts * has_row, dataset.counts)
    )
    values = (
        scores.group_by("field")
        .agg(candidates=pl.len(), kept=pl.col("kept").sum())
        .rows_by_key("field", named=True, unique=True)
    )
    shares, row_bytes, usage = _score_shares(scores), columns * BYTES_PER_WEIGHT, []
    for field, oov_share in zip(layout.fields, coverage.oov_shares(), strict=True):
        vocabulary = layout.vocabularies[field.vocabulary]
        counts = values.get(vocabulary, {"candidates": 0, "kept": 0})
        usage.append(
            FieldUsage(
                name=field.name,
                vocabulary=vocabulary,
                **counts,
                hashed=layout.hashed[field.vocabulary],
                traffic_kept=float(kept_traffic[field.vocabulary] / traffic[field.vocabulary]),
                valid_oov_share=float(oov_share),
                bytes_full=(counts["candidates"] + 1) * row_bytes,
                bytes_selected=int(layout.sizes[field.vocabulary]) * row_bytes,
                score_share=shares.get(vocabulary, 0.0) if shares else None,
            )
        )
    return usage


def _score_shares(scores: pl.DataFrame) -> dict[str, float]:
    """By vocabulary. A method that scores whole fields gives each value its field's score, which then counts once."""
    if "score" not in scores.columns:
        return {}
    score = pl.col("score").clip(lower_bound=0)
    by_field = scores.group_by("field", maintain_order=True).agg(
        is_flat=score.min() == score.max(), summed=score.filter("kept").sum(), once=score.filter("kept").max()
    )
    totals = by_field["once" if by_field["is_flat"].all() else "summed"].fill_null(0)
    return dict(zip(by_field["field"], totals / totals.sum(), strict=True)) if totals.sum() else {}
