"""`compress --base`: an earlier run's options and model, and the rows that can still judge that model."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from effselect.dataset import Dataset, RowMap
from effselect.errors import require
from effselect.jobs.packed_model import Candidates
from effselect.jobs.same_split import has_own_rows, inherited_options, may_overlap
from effselect.jobs.settings import Settings
from effselect.learners.built_in import BuiltInLearner
from effselect.models.shape import ModelShape
from effselect.models.tensors import gather_rows
from effselect.options import Given, options_of
from effselect.reading.read import input_files
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.events import later_validation_times
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.ledger import KEYS, per_id, vocabulary_numbers
from effselect.refresh.new_rows import Delivery, has_both_classes
from effselect.runs.inheriting import ROLES
from effselect.runs.inputs import file_digests, named_sources, recorded_digests
from effselect.runs.record import MODEL
from effselect.runs.record_types import InteractionsRecord, RefreshRecord
from effselect.runs.run import Run
from effselect.runs.values import candidate_values
from effselect.training.options import TrainingOptions
from effselect.training.trainer import Trainer

logger = logging.getLogger(__name__)

TRAINED_WITH = (*options_of(ModelShape), *options_of(TrainingOptions))
SETTLED = (*ROLES, "split", "min_count", *TRAINED_WITH)
"""The options that could change nothing, since the base has its roles, its split and its model."""
# Learned rows are recognised by their likeness. Where most held-out rows are, the others are probably learned too.
MOST_LEARNED_SHARE = 0.5


class HeldOutRows(NamedTuple):
    dataset: Dataset
    """Without the validation and test rows that the base has learned."""
    times: np.ndarray | None
    """As `later_validation_times` gives them, for the rows that are left."""
    may_overlap: bool = False
    """Whether the base may have learned others, of which it keeps no account."""


def with_base_options(base: Run, given: Given) -> Given:
    settings = base.typed_record.settings
    require(base.has(MODEL), f"--base {base.path} has no model to compress. Make it without --no-retrain.")
    require(
        "model" in settings or "model" not in given,
        f"--model does not apply to {base.path}, whose model is its own interactions. Leave it out.",
    )
    if "data" not in given:
        stored = named_sources(base.snapshot)
        require("data" in stored, f"{base.path} does not name the files that it was made from. Give them as DATA.")
        given = {"data": stored["data"]} | given
    trained_with = {name: settings[name] for name in TRAINED_WITH if settings.get(name) is not None}
    return inherited_options(base, given) | trained_with | given


def unlearned_rows(dataset: Dataset, base: Run, settings: Settings) -> HeldOutRows:
    """Refuses rows of which too few, or none that can be told from the others, are new to the base."""
    record, times = base.typed_record, later_validation_times(dataset)
    given, is_own = inputs_by_split(settings.sources, settings.data), has_own_rows(dataset, base)
    if record.settings.get("refit"):
        files = input_files(settings.sources, settings.data)
        held_out = set(files) - set(input_files(settings.sources, replace(settings.data, valid=None, test=None)))
        require(
            not is_own and recorded_digests(base.snapshot).isdisjoint(file_digests(held_out)),
            f"--base {base.path} was made with --refit, so it has learned these validation and test rows, and they "
            "cannot judge it. Give newer rows, or a run made without --refit.",
        )
    # A refresh that left rows out has split the others afresh.
    is_own_split = is_own and not (isinstance(record, RefreshRecord) and any(record.left_out_rows.values()))
    if is_own_split and not (isinstance(record, RefreshRecord) and "valid" in given):
        return HeldOutRows(dataset, times, isinstance(record, InteractionsRecord) and record.may_overlap)
    if not (learned := LearnedRows.of(base)).deliveries:
        are_given = {"valid", "test"} <= given.keys()
        return HeldOutRows(dataset, times, not is_own_split and (are_given or may_overlap(dataset, base)))
    delivery, is_learned = Delivery.of(dataset, given), {}
    if not is_own_split:
        in_data = np.empty(len(delivery.places), bool)
        in_data[delivery.places] = learned.recognised(delivery.keys, delivery.times)
        ends = np.cumsum([len(getattr(dataset, name)) for name in delivery.names])
        is_learned = dict(zip(delivery.names, np.split(in_data, ends[:-1]), strict=True))
    is_learned |= {name: learned.recognised(keys, None) for name, keys in delivery.given_keys.items()}
    for name, title in (("valid", "validation"), ("test", "test")):
        if name in is_learned and (mask := is_learned[name]).any():
            rows = getattr(dataset, name).subset(np.flatnonzero(~mask))
            account = f"{base.path} was made from {mask.sum():,} of the {len(mask):,} {title} rows"
            require(
                mask.mean() <= MOST_LEARNED_SHARE and has_both_classes(rows),
                f"{account}, so they cannot judge it. Give newer rows, as DATA or as --valid and --test"
                + ("." if is_own else ", or just the files that it was made from."),
            )
            logger.warning("%s. They are left out.", account)
            dataset = replace(dataset, **{name: rows})
            times = times[~mask] if name == "valid" and times is not None else times
    return HeldOutRows(dataset, times)


def base_candidates(dataset: Dataset, base: Run, min_count: int) -> tuple[Candidates, np.ndarray]:
    """The values that the base tells apart, and the row in its table of each id that they give.

    A lookup has no hashed rows. So where the base has, the frequent values that share them are candidates too.
    """
    read, layout = candidate_values(dataset), base.layout
    has_hashed_rows = np.array(layout.hashed)[dataset.layout.vocabulary_of_ids()] > 0
    is_added = (has_hashed_rows & (dataset.occurrences >= min_count))[dataset.layout.value_mask()]
    added = read.filter(is_added).join(base.vocabulary, KEYS, "anti", nulls_equal=True, maintain_order="left")
    values = pl.concat([base.vocabulary.sort("row", maintain_order=True), added], how="diagonal")
    vocabularies = vocabulary_numbers(values, layout)
    values = values[np.argsort(vocabularies, kind="stable")]
    own = replace(layout, values=tuple(np.bincount(vocabularies, minlength=len(layout.sizes)).tolist()))
    numbered = values.with_columns(row=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("field"))
    row_map = RowMap(dataset.layout, own, per_id(numbered, read, dataset.layout, "row")["row"])
    base_rows, hashes = np.zeros((2, own.table_rows), np.int32)
    base_rows[own.value_mask()] = values["row"].fill_null(0).to_numpy()
    hashes[row_map.table_ids(dataset.hashes)] = dataset.hashes
    ids = RowMap(own, layout, base_rows).table_ids(hashes * own.value_mask())
    ids[own.hashed_ids()] = layout.hashed_ids()
    return Candidates(values.select(KEYS), row_map), ids


def base_learner(base: Run, table_ids: np.ndarray, dataset: Dataset, trainer: Trainer) -> BuiltInLearner:
    """The base's model, with a row for each id of `dataset`."""
    stored, layout = base.predictor.model, dataset.layout
    model = stored.with_table(layout, gather_rows(stored.table, table_ids)).to(trainer.device.place)
    # Unlike `RowMap.full`, this leaves hashed ids their rows.
    rows = np.arange(layout.table_rows) - np.repeat(layout.starts, layout.sizes)
    same_rows = RowMap(layout, layout, rows.astype(np.int32))
    return BuiltInLearner(model, same_rows, dataset, replace(trainer, model=model.options))
