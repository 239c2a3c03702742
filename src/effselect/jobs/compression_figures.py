"""The parts of a record that `compress` and `compress_model` make alike. None needs Polars or a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from effselect.compression.plan import CodedVocabulary
from effselect.dataset.metrics import Predictions, quality_drop
from effselect.jobs.head_metrics import by_head, of_lone_label, quality
from effselect.lookup.codebooks import RowCodebook
from effselect.runs.figures import ModelQuality, TableCodes, ValidQuality


def table_codes(name: str, values: int, coded: CodedVocabulary, bytes_full: int, bytes_selected: int) -> TableCodes:
    book, count = coded.codebook, int(np.count_nonzero(coded.tiers))
    return TableCodes(
        name=name,
        values=values,
        coded=count,
        mean_bits=float(book.code_bits[coded.tiers[coded.tiers > 0]].sum() / max(count, 1)),
        shared_rows=len(book.rows) if isinstance(book, RowCodebook) else None,
        bytes_full=bytes_full,
        bytes_selected=bytes_selected,
    )


def measured(valid: Mapping[str, Predictions], test: Mapping[str, Predictions] | None) -> dict[str, Any]:
    """A record's `metrics` and its drops on the test rows, from labelled predictions of `selected` and `full`."""
    if not test:
        return {"metrics": {name: ValidQuality(quality(each, None)) for name, each in valid.items()}}
    task, drops = test["full"].targets.task, list(map(quality_drop, test["full"].heads, test["selected"].heads))
    return {
        "metrics": {name: ModelQuality(quality(valid[name], None), quality(test[name], None)) for name in valid},
        "test_auc_drop": of_lone_label(task, drops),
        "test_drops": by_head(task, drops),
    }
