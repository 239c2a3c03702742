"""The methods by name."""

import json
import math
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

from effselect import ranks
from effselect.dataset import Dataset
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
from effselect.stages import Stage
from effselect.training.trainer import Trainer


class Entry(NamedTuple):
    score: Method
    uses_backbone: bool = False
    """Whether the scores depend on the trainer's model. If not, a comparison shares them among models."""
    needs: tuple[str, ...] = ()
    """Modules from the `baselines` extra."""
    max_fields: float = math.inf


METHODS = {
    "gain": Entry(gain),
    "effselect": Entry(paper.from_field_means, uses_backbone=True),
    "effselect-zero": Entry(paper.from_zero, uses_backbone=True),
    "effselect-gradient": Entry(paper.from_gradients, uses_backbone=True),
    "optfs": Entry(optfs, uses_backbone=True),
    "frequency": Entry(baselines.frequency),
    "mutual-information": Entry(baselines.mutual_information),
    "random": Entry(baselines.random),
    "hashing": Entry(baselines.hashing),
    "frequency-hashing": Entry(baselines.frequency_hashing),
    "random-forest": Entry(classical.random_forest, needs=("sklearn",)),
    "xgboost": Entry(classical.xgboost, needs=("sklearn", "xgboost")),
    "rfe": Entry(classical.rfe, needs=("sklearn",)),
    "pfi": Entry(pfi, uses_backbone=True),
    "autofield": Entry(autofield, uses_backbone=True),
    "cae": Entry(concrete.cae, uses_backbone=True),
    "ip-cae-share": Entry(concrete.shared, uses_backbone=True),
    "ip-cae-sep": Entry(concrete.separate, uses_backbone=True),
    "ip-cae-fc": Entry(concrete.fully_connected, uses_backbone=True, max_fields=concrete.MAX_CONNECTED_FIELDS),
    "ip-cae-diag": Entry(concrete.diagonal, uses_backbone=True),
}
# These yield no vocabulary, and so run only in comparisons.
WHOLE_TABLE_METHODS: dict[str, WholeTableMethod] = {
    "adafs": adafs,
    "mvfs": mvfs,
    "l2x": l2x,
    "effselect-warm-up": paper.warmed_up,
}


def scoring_method(name: str, fields: int = 0) -> Entry:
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


def require_installed(user: str, modules: tuple[str, ...]) -> None:
    missing = [name for name in modules if not find_spec(name)]
    require(not missing, f"{user} needs {' and '.join(missing)}. Install effselect with its [baselines] extra.")


def score(dataset: Dataset, options: ScoringOptions | None = None, trainer: Trainer | None = None) -> Scores:
    """Score each of the dataset's values with the method that `options` names."""
    options, trainer = options or ScoringOptions(), trainer or Trainer()
    stored = trainer.stage(f"{options} scores")
    if found := stored.load():
        return _load(*found)
    own = scoring_method(options.method, len(dataset.layout.fields)).score(dataset, trainer, options)
    # Processors may round differently, and all ranks must keep the same values.
    scores = ranks.on_first(lambda: own)
    if (broken := np.flatnonzero(~np.isfinite(scores.values))).size:
        vocabulary = dataset.layout.vocabularies[dataset.layout.vocabulary_of_ids()[broken[0]]]
        raise DivergedError(
            f"{options.method} gave {len(broken):,} values a score that is not finite, first in {vocabulary!r}: "
            "its model diverged. Lower --learning-rate, or try --precision fp32."
        )
    _save(stored, scores)
    return scores


def _save(stage: Stage, scores: Scores) -> None:
    both = [scores, *filter(None, [scores.starved])]
    values = torch.from_numpy(np.stack([each.values for each in both]))
    note = json.dumps([[each.hashed_share for each in both], scores.whole_fields])
    stage.save({"values": values, **(scores.start or {})}, note)


def _load(tensors: dict[str, torch.Tensor], note: str) -> Scores:
    hashed_shares, whole_fields = json.loads(note)
    scores, *starved = map(Scores, tensors.pop("values").numpy(), hashed_shares)
    return replace(scores, starved=starved[0] if starved else None, whole_fields=whole_fields, start=tensors or None)
