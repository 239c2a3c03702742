"""The figures that a run records."""

import time
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Layout, RowMap
from effselect.dataset.metrics import Outcomes, auc_drop
from effselect.dataset.row_map import BYTES_PER_ROW_NUMBER, BYTES_PER_WEIGHT
from effselect.learners.built_in import BuiltInLearner
from effselect.models.click_model import ClickModel
from effselect.runs.coverage import Coverage
from effselect.runs.record import Record
from effselect.selection.verdict import Verdict


def quality(outcomes: Outcomes, groups: np.ndarray | None) -> Record:
    figures: Record = {
        "auc": outcomes.auc(),
        "auc_error": outcomes.auc_error(),
        "logloss": outcomes.loss(),
        "calibration": outcomes.calibration(),
        "calibration_curve": outcomes.calibration_curve(),
    }
    return figures if groups is None else figures | {"group_auc": outcomes.group_auc(groups)}


class HeldOut(NamedTuple):
    valid: Outcomes
    test: Outcomes


def held_out(learner: BuiltInLearner, dataset: Dataset) -> HeldOut:
    return HeldOut(learner.predict(dataset.valid).only, learner.predict(dataset.test).only)


def model_figures(selected: BuiltInLearner, full: BuiltInLearner | None, dataset: Dataset) -> Record:
    """How the selected model trained and how it does, beside the full one where there is one."""
    models = {"selected": selected} | ({"full": full} if full else {})
    return figures_of(selected, dataset, {name: held_out(learner, dataset) for name, learner in models.items()})


def figures_of(trained: BuiltInLearner, dataset: Dataset, outcomes: dict[str, HeldOut]) -> Record:
    """The same from outcomes that are at hand: those of the `selected` model first."""
    device = trained.trainer.device
    metrics = {
        name: {"valid": quality(valid, dataset.valid.groups), "test": quality(test, dataset.test.groups)}
        for name, (valid, test) in outcomes.items()
    }
    tests = [test for _, test in outcomes.values()]
    training = {
        "device": str(device.place),
        "precision": device.precision,
        "rows_per_second": trained.history.rows_per_second,
        "best_epoch": trained.history.best.epoch,
        "curve": [asdict(check) for check in trained.history.checks],
    }
    difference = {"test_auc_drop": asdict(auc_drop(tests[1], tests[0]))} if len(tests) > 1 else {}
    return {"metrics": metrics, "training": training} | difference


def serving_figures(name: str, trained: BuiltInLearner) -> Record:
    """A model's quality, size and speed. The speed is the better of two passes over the encoded test rows."""
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        outcomes = trained.predict(trained.dataset.test).only
        seconds.append(time.perf_counter() - started)
    return {
        "name": name,
        "auc": outcomes.auc(),
        "logloss": outcomes.loss(),
        "bytes": model_bytes(trained.model),
        "predicted_rows_per_second": len(trained.dataset.test) / min(seconds),
        "training_seconds": trained.history.seconds,
        "curve": [asdict(check) for check in trained.history.checks],
    }


def model_bytes(model: ClickModel) -> Record:
    return {"table": model.table.nbytes, "weights": model.parameter_count * BYTES_PER_WEIGHT}


def verdict_figures(verdict: Verdict) -> Record:
    return asdict(verdict) | {"passed": verdict.passed, "confidence": verdict.confidence}


def split_sizes(dataset: Dataset) -> Record:
    splits = {"train": dataset.train, "valid": dataset.valid, "test": dataset.test}
    return {
        "rows": {name: len(split) for name, split in splits.items()},
        "positives": {name: int(split.labels.sum()) for name, split in splits.items()},
    }


def table_sizes(
    scores: pl.DataFrame, layout: Layout, columns: int, model: ClickModel | None, full: ClickModel | None = None
) -> Record:
    """Values and bytes before and after. A vocabulary is its values' text and a row number for each."""
    entry_bytes = scores["value"].str.len_bytes().fill_null(0).cast(pl.Int64) + BYTES_PER_ROW_NUMBER
    sizes: dict[str, Any] = {}
    for name, rows, entries in (
        ("full", len(scores) + len(layout.vocabularies), entry_bytes),
        ("selected", layout.table_rows, entry_bytes.filter(scores["kept"])),
    ):
        sizes[name] = {"table": rows * columns * BYTES_PER_WEIGHT, "vocabulary": int(entries.sum())}
        if model:
            sizes[name]["weights"] = (model.parameter_count - model.table.numel() + rows * columns) * BYTES_PER_WEIGHT
    if full:
        sizes["full"] |= model_bytes(full)
    values = {"candidates": len(scores), "kept": int(scores["kept"].sum()), "hashed": sum(layout.hashed)}
    return {"values": values, "bytes": sizes}


def field_figures(dataset: Dataset, row_map: RowMap, scores: pl.DataFrame) -> list[Record]:
    """Per field, its vocabulary's values and the share of training traffic that keeps a row."""
    has_row, layout = row_map.kept, row_map.layout
    coverage = Coverage(dataset.layout, has_row)
    for batch in dataset.valid.batches(16_384):
        coverage.add(batch)
    kept_traffic, traffic = (
        np.add.reduceat(counts, dataset.layout.starts) for counts in (dataset.counts * has_row, dataset.counts)
    )
    values = (
        scores.group_by("field")
        .agg(candidates=pl.len(), kept=pl.col("kept").sum())
        .rows_by_key("field", named=True, unique=True)
    )
    return [
        {
            "name": field.name,
            "vocabulary": layout.vocabularies[field.vocabulary],
            **values.get(layout.vocabularies[field.vocabulary], {"candidates": 0, "kept": 0}),
            "hashed": layout.hashed[field.vocabulary],
            "traffic_kept": float(kept_traffic[field.vocabulary] / traffic[field.vocabulary]),
            "valid_oov_share": float(oov_share),
        }
        for field, oov_share in zip(layout.fields, coverage.oov_shares(), strict=True)
    ]
