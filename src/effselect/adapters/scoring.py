"""`score_model`: a score for each row of a user's own embedding tables."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect import progress
from effselect.adapters.rows import row_gains
from effselect.adapters.survey import Survey, Vocabulary
from effselect.adapters.tap import Call, Forward, Tap
from effselect.errors import DivergedError, look_up, require
from effselect.models.click_model import mean_by_place, sum_by_place
from effselect.scoring.featis import absolute_terms, path_points
from effselect.scoring.interaction_effect import trusted_share
from effselect.scoring.options import ScoringOptions

logger = logging.getLogger(__name__)

METHODS = ("gain", "effselect", "effselect-zero")
# A value seen this often gets half the credit for what the model has made of it; the rest may be memorised.
HALF_CREDIT_COUNT = 10
# Some models take a vector of zeros for padding.
NEARLY_ZERO = 1e-6


@dataclass(frozen=True)
class ModelScores:
    """`scores[name]` has a score for each row of the table of that name. Tables with one vocabulary share theirs."""

    vocabularies: tuple[Vocabulary, ...]
    values: tuple[np.ndarray, ...]
    unscored: dict[str, str]
    """Tables that could not be scored, each with the reason. `shrink` leaves them whole."""

    @property
    def tables(self) -> dict[str, np.ndarray]:
        return {name: values for own, values in zip(self.vocabularies, self.values, strict=True) for name in own.tables}

    def __getitem__(self, name: str) -> np.ndarray:
        return look_up(self.tables, name, "scored table")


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

    `forward(model, batch)` returns `(prediction, label)`, and must use the model that it is given: a copy.
    Predictions are logits, or probabilities with `output="probability"`. `gain` wants training batches,
    and FeatIS (`effselect`, `effselect-zero`) validation batches.
    """
    look_up(dict.fromkeys(METHODS), method, "method")
    options = ScoringOptions(method=method, points=points, rule=rule, absolute=absolute)
    require(
        not isinstance(batches, Iterator),
        "batches is read more than once. Give a list or a DataLoader, not an iterator.",
    )
    # Shuffling loaders draw from PyTorch's global generator, which is the user's.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        tap = Tap(model, forward, output)
        survey = Survey(tap, batches, keep_rows=method == "gain")
        for name, reason in tap.unscored.items():
            logger.warning("The table %r was not scored: %s.", name, reason)
        require(
            bool(survey.vocabularies),
            f"No table could be scored: {tap.unscored or 'the model has no nn.Embedding or nn.EmbeddingBag'}. "
            "Give the original model, and a forward that calls the model that it is given.",
        )
        if output == "logit" and 0 <= survey.lowest_logit < survey.highest_logit <= 1:
            require(
                survey.labels.mean() > 0.5,
                'All predictions lie from 0 to 1, as no logits for these labels would. Give output="probability".',
            )
            logger.warning('All predictions lie from 0 to 1. If they are probabilities, give output="probability".')
        values = _gain(tap, survey, batches, seed) if method == "gain" else _featis(tap, survey, batches, options)
    for vocabulary, own in zip(survey.vocabularies, values, strict=True):
        if not np.isfinite(own).all():
            raise DivergedError(
                f"Scores of {vocabulary.tables[0]!r} are not finite. Check the model's weights and predictions."
            )
    return ModelScores(tuple(survey.vocabularies), tuple(own / len(survey.labels) for own in values), tap.unscored)


class _Starts:
    """For each field of each table, the vector that stands for knowing nothing."""

    def __init__(self, tap: Tap, survey: Survey, weigh: str) -> None:
        self._vectors, self._fields, self._is_value = {}, {}, {}
        for vocabulary in survey.vocabularies:
            fields, is_value = vocabulary.fields_of_ids(), vocabulary.value_mask()
            shares = is_value * {"zero": 0, "rows": 1, "traffic": vocabulary.traffic()}[weigh]
            for name in vocabulary.tables:
                weight = tap.tables[name].weight.data
                on_device = partial(torch.as_tensor, device=weight.device)
                self._vectors[name] = mean_by_place(weight, shares, fields, len(vocabulary.field_starts))
                self._fields[name] = on_device(fields) if len(vocabulary.field_starts) > 1 else None
                self._is_value[name] = on_device(is_value) if vocabulary.padding else None

    def distances(self, table: str, ids: Tensor, vectors: Tensor) -> Tensor:
        """From the start to these vectors. Padding has none: it must never move."""
        fields, is_value = self._fields[table], self._is_value[table]
        distances = vectors - (self._vectors[table] if fields is None else self._vectors[table][fields[ids]])
        return distances if is_value is None else distances * is_value[ids, None]

    def moved(self, point: float, table: str, ids: Tensor, vectors: Tensor) -> Tensor:
        return vectors.sub(self.distances(table, ids, vectors), alpha=1 - max(point, NEARLY_ZERO))


def _gradients(output: Tensor, calls: list[Call]) -> tuple[Tensor, ...]:
    require(output.requires_grad, "The predictions have no gradient. Take torch.no_grad and detach out of forward.")
    return torch.autograd.grad(output, [call.vectors for call in calls], retain_graph=True, materialize_grads=True)


def _featis(tap: Tap, survey: Survey, batches: Iterable[Any], options: ScoringOptions) -> list[np.ndarray]:
    starts, points = (
        _Starts(tap, survey, "zero" if options.method == "effselect-zero" else "rows"),
        path_points(options),
    )
    totals = [np.zeros(len(vocabulary.counts)) for vocabulary in survey.vocabularies]
    with progress.task("Scoring values", survey.batches) as advance:
        for batch in batches:
            values: dict[str, tuple[np.ndarray, np.ndarray, Tensor]] = {}
            for point in points:
                logits, labels, calls = tap.run(batch, partial(starts.moved, point))
                gradients = _gradients(logits.dot(logits.detach().sigmoid() - labels), calls)
                for table in dict.fromkeys(call.table for call in calls):
                    own = [n for n, call in enumerate(calls) if call.table == table]
                    if table not in values:
                        distinct, inverse = torch.cat([calls[n].ids.reshape(-1) for n in own]).unique(
                            return_inverse=True
                        )
                        steps = starts.distances(table, distinct, tap.tables[table].weight.data[distinct]) / len(points)
                        values[table] = distinct.cpu().numpy(), inverse.cpu().numpy(), steps
                    ids, places, steps = values[table]
                    summed = sum_by_place(torch.cat([gradients[n] for n in own]), places, len(ids))
                    totals[survey.vocabulary_of[table]][ids] += (
                        absolute_terms(steps * summed, options).float().cpu().numpy()
                    )
            advance(1)
    return totals


def _gain(tap: Tap, survey: Survey, batches: Iterable[Any], seed: int) -> list[np.ndarray]:
    """What the rows say a value is worth, plus how much this model relies on it where the labels bear that out."""
    starts = _Starts(tap, survey, "traffic")
    # Per id: the sums of (y - p) d and of p (1 - p) d^2, as in `LossTerms`.
    sums = [np.zeros((2, len(vocabulary.counts))) for vocabulary in survey.vocabularies]
    with progress.task("Measuring each value's effect", survey.batches) as advance:
        for batch in batches:
            logits, labels, calls = tap.run(batch)
            predicted = logits.detach().sigmoid()
            # Each row's factor goes in through the output, so that no look-up needs matching to its rows.
            for power, factors in ((1, labels - predicted), (2, (predicted * (1 - predicted)).sqrt())):
                gradients = _gradients(logits.dot(factors), calls)
                for call, gradient in zip(calls, gradients, strict=True):
                    ids = call.ids.reshape(-1)
                    changes = (gradient * starts.distances(call.table, ids, call.vectors.detach())).sum(1)
                    np.add.at(
                        sums[survey.vocabulary_of[call.table]][power - 1],
                        ids.cpu().numpy(),
                        (changes**power).cpu().double().numpy(),
                    )
            advance(1)
    totals = []
    for vocabulary, (slope, claimed), own in zip(survey.vocabularies, sums, row_gains(survey, seed), strict=True):
        fields = vocabulary.fields_of_ids()
        trust = trusted_share(np.bincount(fields, slope), np.bincount(fields, claimed))[fields]
        totals.append(own + trust * claimed / 2 * vocabulary.counts / (vocabulary.counts + HALF_CREDIT_COUNT))
    return totals
