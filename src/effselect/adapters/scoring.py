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
from effselect.adapters.embedding_hooks import Forward, HookedModel, LookUp, widened
from effselect.adapters.row_gains import row_gains
from effselect.adapters.table_usage import TableGroup, TableUsage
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

    vocabularies: tuple[TableGroup, ...]
    values: tuple[np.ndarray, ...]
    unscored: dict[str, str]
    """Tables that could not be scored, each with the reason. `shrink` leaves them whole."""

    @property
    def tables(self) -> dict[str, np.ndarray]:
        return {
            name: values for group, values in zip(self.vocabularies, self.values, strict=True) for name in group.tables
        }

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
    and FeatIS (`effselect`, `effselect-zero`) validation batches. With several heads, as `[rows, heads]`,
    a score is the mean of those that each head gives alone.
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
        hooked = HookedModel(model, forward, output)
        usage = TableUsage(hooked, batches, keep_rows=method == "gain")
        for name, reason in hooked.unscored.items():
            logger.warning("The table %r was not scored: %s.", name, reason)
        if output == "logit" and 0 <= usage.lowest_logit < usage.highest_logit <= 1:
            require(
                usage.labels.mean() > 0.5,
                'All predictions lie from 0 to 1, as no logits for these labels would. Give output="probability".',
            )
            logger.warning('All predictions lie from 0 to 1. If they are probabilities, give output="probability".')
        if method == "gain":
            by_head = [_gain(hooked, usage, batches, head, seed) for head in range(usage.labels.shape[1])]
            values = [np.sum(heads, axis=0) for heads in zip(*by_head, strict=True)]
        else:
            values = _featis(hooked, usage, batches, options)
    for vocabulary, total in zip(usage.vocabularies, values, strict=True):
        if not np.isfinite(total).all():
            raise DivergedError(
                f"Scores of {vocabulary.tables[0]!r} are not finite. Check the model's weights and predictions."
            )
    return ModelScores(tuple(usage.vocabularies), tuple(total / usage.labels.size for total in values), hooked.unscored)


class _Starts:
    """For each field of each table, the vector that stands for knowing nothing."""

    def __init__(self, hooked: HookedModel, usage: TableUsage, weigh: str) -> None:
        self._vectors, self._fields, self._is_value = {}, {}, {}
        for vocabulary in usage.vocabularies:
            fields, is_value = vocabulary.fields_of_ids(), vocabulary.value_mask()
            shares = is_value * {"zero": 0, "rows": 1, "traffic": vocabulary.traffic()}[weigh]
            for name in vocabulary.tables:
                weight = widened(hooked.tables[name].weight.data)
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


def _gradients(output: Tensor, calls: list[LookUp]) -> tuple[Tensor, ...]:
    require(output.requires_grad, "The predictions have no gradient. Take torch.no_grad and detach out of forward.")
    return torch.autograd.grad(output, [call.vectors for call in calls], retain_graph=True, materialize_grads=True)


def _featis(
    hooked: HookedModel, usage: TableUsage, batches: Iterable[Any], options: ScoringOptions
) -> list[np.ndarray]:
    starts, points = (
        _Starts(hooked, usage, "zero" if options.method == "effselect-zero" else "rows"),
        path_points(options),
    )
    totals = [np.zeros(len(vocabulary.counts)) for vocabulary in usage.vocabularies]
    with progress.task("Scoring values", usage.batches) as advance:
        for batch in batches:
            values: dict[str, tuple[np.ndarray, np.ndarray, Tensor]] = {}
            for point in points:
                logits, labels, calls = hooked.run(batch, partial(starts.moved, point))
                for head_logits, head_labels in zip(logits.T, labels.T, strict=True):
                    gradients = _gradients(head_logits.dot(head_logits.detach().sigmoid() - head_labels), calls)
                    for table in dict.fromkeys(call.table for call in calls):
                        numbers = [n for n, call in enumerate(calls) if call.table == table]
                        if table not in values:
                            looked_up = torch.cat([calls[n].ids.reshape(-1) for n in numbers])
                            distinct, inverse = looked_up.unique(return_inverse=True)
                            steps = starts.distances(table, distinct, hooked.tables[table].weight.data[distinct])
                            values[table] = distinct.cpu().numpy(), inverse.cpu().numpy(), steps / len(points)
                        ids, places, steps = values[table]
                        summed = sum_by_place(torch.cat([gradients[n] for n in numbers]), places, len(ids))
                        totals[usage.vocabulary_of[table]][ids] += absolute_terms(steps * summed, options).cpu().numpy()
            advance(1)
    return totals


def _gain(hooked: HookedModel, usage: TableUsage, batches: Iterable[Any], head: int, seed: int) -> list[np.ndarray]:
    """What the rows say a value is worth, plus how much this model relies on it where the labels bear that out."""
    starts = _Starts(hooked, usage, "traffic")
    # Per id: the sums of (y - p) d and of p (1 - p) d^2, as in `LossTerms`.
    sums = [np.zeros((2, len(vocabulary.counts))) for vocabulary in usage.vocabularies]
    with progress.task("Measuring each value's effect", usage.batches) as advance:
        for batch in batches:
            logits, labels, calls = hooked.run(batch)
            logits, labels = logits[:, head], labels[:, head]
            predicted = logits.detach().sigmoid()
            # Each row's factor goes in through the output, so that no look-up needs matching to its rows.
            for power, factors in ((1, labels - predicted), (2, (predicted * (1 - predicted)).sqrt())):
                gradients = _gradients(logits.dot(factors), calls)
                for call, gradient in zip(calls, gradients, strict=True):
                    ids = call.ids.reshape(-1)
                    changes = (gradient * starts.distances(call.table, ids, call.vectors.detach())).sum(1)
                    np.add.at(
                        sums[usage.vocabulary_of[call.table]][power - 1],
                        ids.cpu().numpy(),
                        (changes**power).cpu().double().numpy(),
                    )
            advance(1)
    device = next(iter(hooked.tables.values())).weight.device
    gains = row_gains(usage, np.ascontiguousarray(usage.labels[:, head]), device, seed)
    totals = []
    for vocabulary, (slope, claimed), gain in zip(usage.vocabularies, sums, gains, strict=True):
        fields = vocabulary.fields_of_ids()
        trust = trusted_share(np.bincount(fields, slope), np.bincount(fields, claimed))[fields]
        totals.append(gain + trust * claimed / 2 * vocabulary.counts / (vocabulary.counts + HALF_CREDIT_COUNT))
    return totals
