"""The methods by name."""

import math
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

from effselect import ranks
from effselect.checkpoints import Saved
from effselect.dataset import Dataset, Task
from effselect.errors import DivergedError, look_up, require
from effselect.scoring import baselines, paper
from effselect.scoring.fields import classical, concrete
from effselect.scoring.fields.autofield import autofield
from effselect.scoring.fields.pfi import pfi
from effselect.scoring.gain import gain
from effselect.scoring.optfs import optfs
from effselect.scoring.options import ScoringOptions
from effselect.scoring.per_sample.adafs import adafs
from effselect.scoring.per_sample.l2x import l2x
from effselect.scoring.per_sample.mvfs import mvfs
from effselect.scoring.protocol import Method, Scores, WholeTableMethod
from effselect.training.trainer import Trainer


class MethodEntry(NamedTuple):
    score: Method
    options: tuple[str, ...] = ()
    """The fields of `ScoringOptions` that it acts on."""
    uses_backbone: bool = False
    """Whether the scores depend on the trainer's model. If not, a comparison shares them among models."""
    needs: tuple[str, ...] = ()
    """Modules from the `baselines` extra."""
    max_fields: float = math.inf
    any_targets: bool = False
    """Whether it takes several targets and numeric ones, besides one label."""


_WARM_UP = ("warmup_share", "warmup_error", "warmup_batches")
_PATH = (*_WARM_UP, "points", "rule")
_TREES = ("field_rule", "tree_depth")
_SELECTOR = ("field_rule", "selector_pace")

METHODS = {
    "gain": MethodEntry(gain, any_targets=True),
    "effselect": MethodEntry(paper.from_field_means, (*_PATH, "absolute"), uses_backbone=True, any_targets=True),
    "effselect-zero": MethodEntry(paper.from_zero, (*_PATH, "absolute"), uses_backbone=True, any_targets=True),
    "effselect-gradient": MethodEntry(paper.from_gradients, _PATH, uses_backbone=True, any_targets=True),
    "optfs": MethodEntry(optfs, ("selector_pace", "optfs_penalty"), uses_backbone=True),
    "frequency": MethodEntry(baselines.frequency, any_targets=True),
    "mutual-information": MethodEntry(baselines.mutual_information, any_targets=True),
    "random": MethodEntry(baselines.random, any_targets=True),
    "hashing": MethodEntry(baselines.hashing, any_targets=True),
    "frequency-hashing": MethodEntry(baselines.frequency_hashing, any_targets=True),
    "random-forest": MethodEntry(classical.random_forest, _TREES, needs=("sklearn",)),
    "xgboost": MethodEntry(classical.xgboost, _TREES, needs=("sklearn", "xgboost")),
    "rfe": MethodEntry(classical.rfe, ("field_rule",), needs=("sklearn",)),
    "pfi": MethodEntry(pfi, ("field_rule",), uses_backbone=True),
    "autofield": MethodEntry(autofield, _SELECTOR, uses_backbone=True),
    "cae": MethodEntry(concrete.cae, _SELECTOR, uses_backbone=True),
    "ip-cae-share": MethodEntry(concrete.shared, _SELECTOR, uses_backbone=True),
    "ip-cae-sep": MethodEntry(concrete.separate, _SELECTOR, uses_backbone=True),
    "ip-cae-fc": MethodEntry(
        concrete.fully_connected, _SELECTOR, uses_backbone=True, max_fields=concrete.MAX_CONNECTED_FIELDS
    ),
    "ip-cae-diag": MethodEntry(concrete.diagonal, _SELECTOR, uses_backbone=True),
}


class WholeTableEntry(NamedTuple):
    train: WholeTableMethod
    options: tuple[str, ...]


# These yield no vocabulary, and so run only in comparisons.
WHOLE_TABLE_METHODS = {
    "adafs": WholeTableEntry(adafs, ("selector_pace",)),
    "mvfs": WholeTableEntry(mvfs, ("selector_pace",)),
    "l2x": WholeTableEntry(l2x, ("selector_pace",)),
    "effselect-warm-up": WholeTableEntry(paper.warmed_up, _WARM_UP),
}


def require_used(options: ScoringOptions, methods: Iterable[str]) -> None:
    """Refuse an option that was changed from its default although none of these methods acts on it."""
    entries: dict[str, MethodEntry | WholeTableEntry] = {**METHODS, **WHOLE_TABLE_METHODS}
    chosen = list(dict.fromkeys(methods))
    for option in options.changed():
        users = [name for name, entry in entries.items() if option in entry.options]
        require(
            bool(set(users) & set(chosen)),
            f"--{option.replace('_', '-')} does nothing for {' or '.join(chosen)}. "
            f"Leave it out, or use a method that takes it: {', '.join(users)}.",
        )


def scoring_method(name: str, fields: int = 0) -> MethodEntry:
    """A method that yields a vocabulary, and can run here."""
    require(
        name not in WHOLE_TABLE_METHODS, f"{name} keeps every table row, so it yields no vocabulary. Use it in compare."
    )
    entry = look_up(METHODS, name, "method")
    require_installed(name, entry.needs)
    require(
        fields <= entry.max_fields, f"{name} takes up to {entry.max_fields} fields, not {fields}. Use another method."
    )
    return entry


def require_able(method: str, task: Task) -> None:
    """Refuse a method that needs one label, where the task is another."""
    able = [name for name, entry in METHODS.items() if entry.any_targets]
    require(
        method in able or (len(task) == 1 and task.heads[0].is_label),
        f"{method} takes one label of two classes, and no further or numeric targets. "
        f"Give one --label, or use one of {', '.join(able)}.",
    )


def require_installed(user: str, modules: tuple[str, ...]) -> None:
    missing = [name for name in modules if not find_spec(name)]
    require(not missing, f"{user} needs {' and '.join(missing)}. Install effselect with its [baselines] extra.")


def score(dataset: Dataset, options: ScoringOptions | None = None, trainer: Trainer | None = None) -> Scores:
    """Score each of the dataset's values with the method that `options` names."""
    options, trainer = options or ScoringOptions(), trainer or Trainer()
    tensors, (hashed_shares, whole_fields) = trainer.checkpoints.once(
        f"{options} scores", lambda: _computed(dataset, options, trainer)
    )
    scores, *starved = map(Scores, tensors.pop("values").numpy(), hashed_shares)
    return replace(scores, starved=next(iter(starved), None), whole_fields=whole_fields, start=tensors or None)


def _computed(dataset: Dataset, options: ScoringOptions, trainer: Trainer) -> Saved:
    require_able(options.method, dataset.task)
    of_rank = scoring_method(options.method, len(dataset.layout.fields)).score(dataset, trainer, options)
    # Processors may round differently, and all ranks must keep the same values.
    scores = ranks.on_first(lambda: of_rank)
    if (broken := np.flatnonzero(~np.isfinite(scores.values))).size:
        vocabulary = dataset.layout.vocabularies[dataset.layout.vocabulary_of_ids()[broken[0]]]
        raise DivergedError(
            f"{options.method} gave {len(broken):,} values a score that is not finite, first in {vocabulary!r}: "
            "its model diverged. Lower --learning-rate, or try --precision fp32."
        )
    both = [scores, *filter(None, [scores.starved])]
    values = torch.from_numpy(np.stack([each.values for each in both]))
    return {"values": values, **(scores.start or {})}, [[each.hashed_share for each in both], scores.whole_fields]
