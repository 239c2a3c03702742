"""`compress --base`: an earlier run's options and model, and the rows that can still judge that model."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from effselect.dataset import Dataset
from effselect.errors import require
from effselect.jobs.same_split import has_own_rows, inherited_options, may_overlap
from effselect.jobs.settings import Settings
from effselect.models.shape import ModelShape
from effselect.options import Given, options_of
from effselect.reading.read import input_files
from effselect.reading.sources import inputs_by_split
from effselect.reading.splits.events import later_validation_times
from effselect.refresh.learned_rows import LearnedRows
from effselect.refresh.new_rows import Delivery, has_both_classes
from effselect.runs.inheriting import ROLES
from effselect.runs.inputs import file_digests, named_sources, recorded_digests
from effselect.runs.record import MODEL
from effselect.runs.record_types import InteractionsRecord, RefreshRecord
from effselect.runs.run import Run
from effselect.training.options import TrainingOptions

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
