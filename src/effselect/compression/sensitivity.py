"""How a model's outputs answer to its looked-up vectors, from one backward pass for each head.

Each gradient is scaled by the root of the loss's curvature. Moving vectors by d then raises the expected loss of an
example by half the square of the sum of its gradients times their d. Each head of an example counts as an example.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from effselect import ranks
from effselect.compression.vocabularies import JoinedTables
from effselect.errors import DivergedError
from effselect.kernels import kernel
from effselect.learners.protocol import Learner, Trace, Tracer

UNKNOWN_EXAMPLE = -1


class Occurrences(NamedTuple):
    """Look-ups, with a row in each array."""

    ids: np.ndarray
    examples: np.ndarray
    halves: np.ndarray
    """The gradients as bfloat16, in the int16 that NumPy can hold."""

    def gradients(self, chosen: slice | np.ndarray) -> np.ndarray:
        return np.left_shift(self.halves[chosen], 16, dtype=np.int32).view(np.float32)


class _Batch(NamedTuple):
    outputs: np.ndarray
    """As in `Sensitivities`."""
    look_ups: list[tuple[int, Occurrences, np.ndarray]]
    """Each with its group of tables, and its gradients' squared lengths."""


@dataclass(frozen=True)
class Sensitivities:
    rows: int
    counts: np.ndarray
    """Per id, its look-ups that bore on the loss."""
    squares: np.ndarray
    """Per id, the sum of its gradients' squared lengths."""
    last_seen: np.ndarray
    """Per id, the share of the batches that had passed at its last look-up."""
    outputs: np.ndarray
    """`[heads, 3, rows]`: 1, the output, and Newton's step from it to the label, each scaled as the gradients are."""
    occurrences: Sequence[Occurrences]
    """These two are of an evenly spread sample of batches. The second is per vocabulary, with ids from its start."""

    @property
    def examples(self) -> int:
        return self.outputs[:, 0].size


def sensitivities(
    learner: Learner[Any], examples: Any, joined: JoinedTables, head_weights: np.ndarray, sample_numbers: int
) -> Sensitivities:
    """The sample holds at most `sample_numbers` of gradients, or one batch. All ranks get the same."""
    counts, squares, last_batches = np.zeros((3, learner.layout.table_rows))
    sample, rows = _Sample(sample_numbers / ranks.count()), 0

    def work(trace_at: Tracer) -> _Batch:
        return _batch(trace_at(None, 1), joined, head_weights)

    for batch in learner.map_batches(work, examples, "Measuring sensitivities"):
        rows += batch.outputs.shape[2]
        sample.add(batch)
        for _, part, lengths in batch.look_ups:
            _tally(part.ids, lengths, sample.offered, counts, squares, last_batches)
    counts, squares = ranks.summed(counts), ranks.summed(squares)
    if not np.isfinite(squares).all():
        raise DivergedError("The model's gradients are not finite. Check its weights and predictions.")
    last_seen = np.max(ranks.gathered(last_batches / max(sample.offered, 1)), axis=0)
    batches = [batch for of_rank in ranks.gathered(sample.batches) for batch in of_rank]
    sample.batches.clear()
    outputs = np.concatenate([batch.outputs for batch in reversed(batches)], axis=2)
    by_vocabulary = _by_vocabulary(batches, joined)
    return Sensitivities(sum(ranks.gathered(rows)), counts, squares, last_seen, outputs, by_vocabulary)


@dataclass
class _Sample:
    """Every n-th batch, where n doubles whenever they take too much memory."""

    most_numbers: float
    batches: list[_Batch] = field(default_factory=list)
    offered: int = 0
    stride: int = 1
    numbers: float = 0

    def add(self, batch: _Batch) -> None:
        if self.offered % self.stride == 0:
            self.batches.append(batch)
            self.numbers += sum(part.halves.size for _, part, _ in batch.look_ups)
        if self.numbers > self.most_numbers and len(self.batches) > 1:
            self.batches, self.stride, self.numbers = self.batches[::2], 2 * self.stride, self.numbers / 2
        self.offered += 1


def _batch(trace: Trace, joined: JoinedTables, head_weights: np.ndarray) -> _Batch:
    outputs, heads = trace.outputs.detach(), len(head_weights)
    scales = outputs.new_tensor(head_weights)
    roots = (trace.targets.curvatures(outputs) * scales).sqrt()
    steps = -trace.targets.slopes(outputs) * scales / roots.clamp_min(1e-12)
    look_ups = []
    for head in range(heads):
        for group, ids, rows, gradients in _joined_look_ups(trace, trace.gradients(head, roots), joined):
            examples = (
                np.full(len(ids), UNKNOWN_EXAMPLE, np.int32) if rows is None else rows.astype(np.int32) * heads + head
            )
            halves = torch.from_numpy(gradients).bfloat16().view(torch.int16).numpy()
            squares = np.einsum("oc,oc->o", gradients, gradients)
            look_ups.append((group, Occurrences(ids.astype(np.int32, copy=False), examples, halves), squares))
    return _Batch(torch.stack([roots, roots * outputs, steps]).permute(2, 0, 1).cpu().numpy(), look_ups)


def _joined_look_ups(
    trace: Trace, by_table: Sequence[Any], joined: JoinedTables
) -> Iterator[tuple[int, np.ndarray, np.ndarray | None, np.ndarray]]:
    """Look-ups of the same ids are one, as when a model has a deep and a wide table, or calls one table twice."""
    found: dict[tuple[int, bytes], tuple[np.ndarray, np.ndarray | None, np.ndarray]] = {}
    for table, tensor in zip(trace.tables, by_table, strict=True):
        (group, columns), gradients = joined.places[table.table], tensor.float().cpu().numpy()
        if table.batch is not None:
            yield group, table.ids, table.batch.per_occurrence(np.arange(len(table.batch))), gradients
            continue
        first = 0
        for leaf, rows in zip(table.leaves, table.likely_examples, strict=True):
            part, first = slice(first, first + len(leaf)), first + len(leaf)
            if (key := (group, table.ids[part].tobytes())) not in found:
                found[key] = table.ids[part], rows, np.zeros((len(leaf), joined.columns(group)), np.float32)
            found[key][2][:, columns] += gradients[part]
    yield from ((group, *look_up) for (group, _), look_up in found.items())


def _by_vocabulary(batches: list[_Batch], joined: JoinedTables) -> list[Occurrences]:
    """It empties `batches` from the last, so that the gradients are never held twice."""
    layout, first_example = joined.layout, 0
    vocabulary_of_ids, sizes = layout.vocabulary_of_ids(), np.zeros(len(layout.sizes), np.int64)
    for batch in batches:
        for _, part, _ in batch.look_ups:
            sizes += np.bincount(vocabulary_of_ids[part.ids], minlength=len(sizes))
    # A group's vocabularies follow one another in its arrays.
    groups, places, arrays = joined.group_of_vocabularies, np.zeros_like(sizes), []
    for group in range(len(joined.groups)):
        held = sizes[groups == group]
        places[groups == group], indices = held.cumsum() - held, np.empty((2, held.sum()), np.int32)
        arrays.append(Occurrences(indices[0], indices[1], np.empty((held.sum(), joined.columns(group)), np.int16)))
    starts = places.copy()
    while batches:
        batch = batches.pop()
        for group, (ids, examples, halves), _ in batch.look_ups:
            examples = np.where(examples == UNKNOWN_EXAMPLE, examples, examples + first_example)
            _scatter(vocabulary_of_ids[ids], ids, examples, halves, places, *arrays[group])
        first_example += batch.outputs[:, 0].size
    parts = (
        Occurrences(*(a[start:end] for a in arrays[g])) for g, start, end in zip(groups, starts, places, strict=True)
    )
    return [part._replace(ids=part.ids - np.int32(start)) for part, start in zip(parts, layout.starts, strict=True)]


@kernel()
def _tally(
    ids: np.ndarray, lengths: np.ndarray, batch: int, counts: np.ndarray, squares: np.ndarray, last_batches: np.ndarray
) -> None:
    """`lengths` are the gradients' squared ones. A look-up without any, as of masked padding, does not count."""
    for i in range(len(ids)):
        if lengths[i] != 0:
            counts[ids[i]] += 1
            squares[ids[i]] += lengths[i]
            last_batches[ids[i]] = batch


@kernel()
def _scatter(
    vocabularies: np.ndarray,
    ids: np.ndarray,
    examples: np.ndarray,
    halves: np.ndarray,
    places: np.ndarray,
    all_ids: np.ndarray,
    all_examples: np.ndarray,
    all_halves: np.ndarray,
) -> None:
    """Append each look-up at its vocabulary's place."""
    for i in range(len(ids)):
        place = places[vocabularies[i]]
        places[vocabularies[i]] += 1
        all_ids[place], all_examples[place] = ids[i], examples[i]
        for column in range(halves.shape[1]):
            all_halves[place, column] = halves[i, column]
