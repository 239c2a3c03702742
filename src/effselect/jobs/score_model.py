"""`score_model`: a score for each row of a user's own embedding tables."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from effselect.errors import DivergedError, look_up, require
from effselect.learners.module.embedding_hooks import Forward, HookedModel
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.table_usage import TableUsage
from effselect.learners.protocol import baseline_of
from effselect.models.tensors import seeded
from effselect.scoring.featis import featis
from effselect.scoring.methods import require_used
from effselect.scoring.module_gain import module_gain
from effselect.scoring.options import ScoringOptions

logger = logging.getLogger(__name__)

METHODS = ("gain", "effselect", "effselect-zero")


@dataclass(frozen=True)
class ModelScores:
    """`scores[name]` has a score for each row of the table of that name. Tables with one vocabulary share theirs."""

    ids: ModuleIds
    values: np.ndarray
    """Per id of `ids.layout`."""
    unscored: dict[str, str]
    """Tables that could not be scored, each with the reason. `shrink` leaves them whole."""

    @property
    def tables(self) -> dict[str, np.ndarray]:
        return {name: self.values[ids] for name, ids in self.ids.of_rows.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[look_up(self.ids.of_rows, name, "scored table")]


def score_model(
    model: nn.Module,
    batches: Iterable[Any],
    forward: Forward,
    *,
    output: str = "logit",
    method: str = "gain",
    points: int = 5,
    rule: str = "right",
    absolute: str = "value",
    seed: int = 0,
) -> ModelScores:
    """Score the rows of each `nn.Embedding` and `nn.EmbeddingBag` in a trained model, which stays as it is.

    `forward(model, batch)` returns `(prediction, label)` or `(prediction, label, weight)`, and must use the model
    that it is given: a copy. Several heads are `[rows, heads]` or dicts, with NaN for a missing label.
    For labels of 0 and 1, predictions are logits, or probabilities with `output="probability"`; any other head
    is a number. `gain` wants training batches, and FeatIS (`effselect`, `effselect-zero`) validation batches.
    """
    look_up(dict.fromkeys(METHODS), method, "method")
    options = ScoringOptions(method=method, points=points, rule=rule, absolute=absolute)
    require_used(options, [method])
    require(
        not isinstance(batches, Iterator),
        "batches is read more than once. Give a list or a DataLoader, not an iterator.",
    )
    # Shuffling loaders draw from PyTorch's global generator, which is the user's.
    with seeded(seed), torch.inference_mode(False), torch.enable_grad():
        hooked = HookedModel(model, forward, output)
        usage = TableUsage(hooked, batches, keep_rows=method == "gain")
        for name, reason in hooked.unscored.items():
            logger.warning("The table %r was not scored: %s.", name, reason)
        if output == "logit":
            usage.result.require_logits(usage.task)
        ids, learner = usage.ids, ModuleLearner(hooked, usage.ids, usage.task)
        if method == "gain":
            by_head = module_gain(learner, usage, batches, seed)
        else:
            by_head = featis(learner, batches, baseline_of(learner, ~ids.is_padding * (method == "effselect")), options)
    scores = ModelScores(ids, usage.targets.combined(by_head), hooked.unscored)
    for name, values in scores.tables.items():
        if not np.isfinite(values).all():
            raise DivergedError(f"Scores of {name!r} are not finite. Check the model's weights and predictions.")
    return scores
