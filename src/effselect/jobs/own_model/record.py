"""The record of `compress_model`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from effselect.compression.search import Outcome
from effselect.dataset.metrics import Estimate, Outcomes, Predictions, quality_drop
from effselect.jobs.compression_figures import table_codes
from effselect.jobs.head_metrics import by_head, of_lone_label, quality
from effselect.jobs.own_model.examples import Examples
from effselect.jobs.own_model.packing import PackedModel, by_group
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.stored_state import state_bytes
from effselect.runs.figures import Bytes, ModelQuality, TableCodes, TestQuality, ValidQuality
from effselect.runs.gate_figures import bytes_gate
from effselect.runs.record import JsonObject
from effselect.runs.record_types import CompressRecord
from effselect.runs.summary import summarised
from effselect.selection.differences import Reference

JUDGED_ON = "examples"
QUALITY_TYPES = {("valid",): ValidQuality, ("test",): TestQuality, ("valid", "test"): ModelQuality}


def full_table_bytes(full: ModuleLearner) -> int:
    return sum(table.weight.nbytes for table in full.hooked.tables.values())


def compression_record(
    original: nn.Module,
    full: ModuleLearner,
    examples: Examples,
    outcome: Outcome[PackedModel[Any]],
    settings: JsonObject,
) -> CompressRecord:
    """Without its `seconds` and `fingerprint`."""
    models = {"selected": outcome.packed or full, "full": full}
    predictions = {
        split: {name: model.predict(batches) for name, model in models.items()}
        for split, batches in examples.held_out.items()
    }
    labelled = tuple(split for split in predictions if examples.labelled[split])
    before = full_table_bytes(full)
    after, others = outcome.packed.nbytes if outcome.packed else before, state_bytes([original]) - before
    return summarised(
        CompressRecord(
            kind="compress",
            settings=settings,
            versions={name: version(name) for name in ("effselect", "torch", "numpy")},
            fingerprint="",
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            rows={split: len(found["full"].outputs) for split, found in predictions.items()},
            **_label_counts({split: predictions[split]["full"] for split in labelled}, full.task.is_one_label),
            seconds={},
            bytes={
                "full": Bytes(table=before, weights=others + before),
                "selected": Bytes(table=after, lookup=after, weights=others + after),
            },
            metrics={
                name: QUALITY_TYPES[labelled](*(quality(predictions[split][name], None) for split in labelled))
                for name in (models if labelled else ())
            },
            **(_test_drops(**predictions["test"], is_labelled="test" in labelled) if "test" in predictions else {}),
            gate=bytes_gate(outcome.verdict, outcome.trials, judged_on=JUDGED_ON),
            tables=list(_tables(full, outcome.packed)),
            is_compressed=outcome.packed is not None,
            is_labelled=examples.labelled["valid"],
            left_whole=dict(full.hooked.unscored),
        )
    )


def _label_counts(by_split: dict[str, Predictions], is_one_label: bool) -> dict[str, Any]:
    def known(head: Outcomes) -> np.ndarray:
        return head.labels[head.row_weights() > 0]

    if is_one_label:
        return {"positives": {split: int(known(found.only).sum()) for split, found in by_split.items()}}
    labels = {split: {head.head: known(head) for head in found.heads} for split, found in by_split.items()}
    return {
        "positives": {
            split: {head.name: int(values.sum()) for head, values in heads.items() if head.is_label}
            for split, heads in labels.items()
        },
        "target_rows": {
            split: {head.name: len(values) for head, values in heads.items()} for split, heads in labels.items()
        },
    }


def _test_drops(full: Predictions, selected: Predictions, *, is_labelled: bool) -> dict[str, Any]:
    task = full.targets.task
    drops = list(map(quality_drop if is_labelled else _expected_drop, full.heads, selected.heads))
    if is_labelled:
        return {"test_auc_drop": of_lone_label(task, drops), "test_drops": by_head(task, drops)}
    return {"expected_test_drops": dict(zip(task.names, drops, strict=True))}


def _expected_drop(full: Outcomes, selected: Outcomes) -> Estimate:
    reference = Reference(full, is_labelled=False)
    difference, unit = (
        (reference.auc_drop(selected), 1) if full.head.is_label else (reference.loss_rise(selected), reference.loss())
    )
    return Estimate(difference.expected / unit, difference.row_variance**0.5 / unit)


def _tables(full: ModuleLearner, packed: PackedModel[Any] | None) -> Iterator[TableCodes]:
    """Tables that are given the same ids share their codes, and have one entry."""
    for number, group in enumerate(full.ids.groups):
        name, values = " + ".join(group.tables), len(group.counts)
        before = sum(full.hooked.tables[table].weight.nbytes for table in group.tables)
        fields = (
            [table_codes(name, values, coded, 0, 0) for coded in by_group(packed.plan, full.ids)[number]]
            if packed
            else []
        )
        coded = sum(field.coded for field in fields) if packed else values
        bits = sum(field.coded * field.mean_bits for field in fields) if packed else 8 * before
        shared = sum(field.shared_rows or 0 for field in fields)
        yield TableCodes(
            name=name,
            values=values,
            coded=coded,
            mean_bits=bits / max(coded, 1),
            shared_rows=shared + len(group.padding) if shared else None,
            bytes_full=before,
            bytes_selected=sum(map(packed.bytes_of, group.tables)) if packed else before,
        )
