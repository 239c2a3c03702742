"""The methods by name."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from effselect.dataset import Dataset
from effselect.errors import DivergedError, look_up
from effselect.scoring import baselines, paper
from effselect.scoring.gain import gain
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Method, Scores
from effselect.stages import Stage
from effselect.training.trainer import Trainer


class Entry(NamedTuple):
    score: Method
    uses_backbone: bool = False
    """Whether the scores depend on the trainer's model. If not, a comparison shares them among models."""


METHODS = {
    "gain": Entry(gain),
    "effselect": Entry(paper.from_field_means, uses_backbone=True),
    "effselect-zero": Entry(paper.from_zero, uses_backbone=True),
    "frequency": Entry(baselines.frequency),
    "mutual-information": Entry(baselines.mutual_information),
    "random": Entry(baselines.random),
    "hashing": Entry(baselines.hashing),
    "frequency-hashing": Entry(baselines.frequency_hashing),
}


def score(dataset: Dataset, options: ScoringOptions | None = None, trainer: Trainer | None = None) -> Scores:
    """Score each of the dataset's values with the method that `options` names."""
    options, trainer = options or ScoringOptions(), trainer or Trainer()
    method = look_up(METHODS, options.method, "method")
    stored = trainer.stage(f"{options.method} scores")
    if found := stored.load():
        return _load(*found)
    scores = method.score(dataset, trainer, options)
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
    stage.save({"values": values}, json.dumps([each.hashed_share for each in both]))


def _load(tensors: dict[str, torch.Tensor], hashed_shares: str) -> Scores:
    scores, *starved = map(Scores, tensors["values"].numpy(), json.loads(hashed_shares))
    return replace(scores, starved=starved[0]) if starved else scores
