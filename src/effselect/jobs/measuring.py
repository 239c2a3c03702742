"""The figures that a run records."""

from typing import Any

import numpy as np
import polars as pl

from effselect.dataset import Dataset, Plan
from effselect.runs.coverage import Coverage
from effselect.runs.record import Record
from effselect.selection.budget import BYTES_PER_WEIGHT
from effselect.training.device import Device
from effselect.training.evaluation import evaluate
from effselect.training.metrics import Outcomes
from effselect.training.trainer import Trained

BYTES_PER_ROW_NUMBER = 4


def quality(outcomes: Outcomes, groups: np.ndarray | None) -> Record:
    figures: Record = {
        "auc": outcomes.auc(),
        "auc_error": outcomes.auc_error(),
        "logloss": outcomes.logloss(),
        "calibration": outcomes.calibration(),
        "calibration_curve": outcomes.calibration_curve(),
    }
    return figures if groups is None else figures | {"group_auc": outcomes.group_auc(groups)}


def held_out(trained: Trained, dataset: Dataset, device: Device) -> tuple[Record, Outcomes]:
    """Validation and test quality, and the test outcomes."""
    valid, test = (evaluate(trained.model, split, device) for split in (dataset.valid, dataset.test))
    return {"valid": quality(valid, dataset.valid.groups), "test": quality(test, dataset.test.groups)}, test


def split_sizes(dataset: Dataset) -> Record:
    splits = {"train": dataset.train, "valid": dataset.valid, "test": dataset.test}
    return {
        "rows": {name: len(split) for name, split in splits.items()},
        "positives": {name: int(split.labels.sum()) for name, split in splits.items()},
    }


def table_sizes(plan: Plan, scores: pl.DataFrame, dim: int, backbone_parameters: int | None) -> Record:
    """Values and bytes before and after. A vocabulary is its values' text and a row number for each."""
    entry_bytes = scores["value"].str.len_bytes().fill_null(0).cast(pl.Int64) + BYTES_PER_ROW_NUMBER
    sizes: dict[str, Any] = {}
    for name, layout, entries in (
        ("full", plan.source, entry_bytes),
        ("selected", plan.layout, entry_bytes.filter(scores["kept"])),
    ):
        table = layout.table_rows * dim * BYTES_PER_WEIGHT
        sizes[name] = {"table": table, "vocabulary": int(entries.sum())}
        if backbone_parameters is not None:
            sizes[name]["weights"] = table + backbone_parameters * BYTES_PER_WEIGHT
    values = {"candidates": len(scores), "kept": sum(plan.layout.values), "hashed": sum(plan.hashed)}
    return {"values": values, "bytes": sizes}


def field_figures(dataset: Dataset, plan: Plan) -> list[Record]:
    """Per field, its vocabulary's values and the share of training traffic that keeps a row."""
    layout, coverage = dataset.layout, Coverage(dataset.layout, plan.kept)
    for batch in dataset.valid.batches(16_384):
        coverage.add(batch)
    kept_traffic, traffic = (
        np.add.reduceat(counts, layout.starts) for counts in (dataset.counts * plan.kept, dataset.counts)
    )
    return [
        {
            "name": field.name,
            "vocabulary": layout.vocabularies[field.vocabulary],
            "candidates": layout.values[field.vocabulary],
            "kept": plan.layout.values[field.vocabulary],
            "hashed": plan.hashed[field.vocabulary],
            "traffic_kept": float(kept_traffic[field.vocabulary] / traffic[field.vocabulary]),
            "valid_oov_share": float(oov_share),
        }
        for field, oov_share in zip(layout.fields, coverage.oov_shares(), strict=True)
    ]
