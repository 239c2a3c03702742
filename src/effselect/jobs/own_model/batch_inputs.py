"""Which numbers of a user's batches are the ids of which tables, as found by watching the look-ups."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from effselect.errors import require
from effselect.learners.module.batch_samples import copied
from effselect.learners.module.embedding_hooks import HookedModel

# Enough to meet rare ids and short sequences, and few enough to store beside the model.
SAMPLED_ROWS = 1000
# More than one, which a model's `squeeze` could take for no dimension at all.
WATCHED_ROWS = 3
PLAIN_BATCHES = (
    "Give batches of tensors that each have one entry per row, in dicts, lists or tuples, "
    "with sequences padded to [rows, length]."
)


class Feed(NamedTuple):
    """A column of an input, plus `offset`, is looked up in `table`."""

    table: str
    offset: int


@dataclass(frozen=True)
class BatchSample:
    """Some held-out rows as one batch. Its inputs are the tensors with an entry for each row, by their place."""

    inputs: dict[int, Tensor]
    keys: dict[int, str]
    """Those of the inputs that are values of a dict."""
    leaves: list[Any]
    """The batch's other parts, with None for each input."""
    structure: pytree.TreeSpec

    @classmethod
    def of(cls, batches: Iterable[Any], hooked: HookedModel) -> Self:
        """From the batches that are shaped like the one with the longest sequences."""
        flat = [pytree.tree_flatten_with_path(batch) for batch in batches]
        widest, structure = max(flat, key=lambda pair: sum(shape.numel() for shape in _row_shapes(pair[0])))
        leaves = [leaf for _, leaf in widest]
        with torch.no_grad():
            rows = len(hooked.run(copied(pytree.tree_unflatten(leaves, structure)))[0].labels)
        alike = [other for other, kind in flat if kind == structure and _row_shapes(other) == _row_shapes(widest)]
        inputs = {
            place: torch.cat([other[place][1] for other in alike[: SAMPLED_ROWS // rows + 1]])[:SAMPLED_ROWS].detach()
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) and leaf.shape[:1] == (rows,)
        }
        paths = {place: widest[place][0] for place in inputs}
        keys = {
            place: ".".join(str(step.key) for step in path if isinstance(step, pytree.MappingKey))
            for place, path in paths.items()
            if path and isinstance(path[-1], pytree.MappingKey)
        }
        return cls(inputs, keys, [None if place in inputs else leaf for place, leaf in enumerate(leaves)], structure)

    def batch(self, inputs: Iterable[Tensor]) -> Any:
        """With copies of these in place of its own inputs."""
        given = dict(zip(self.inputs, inputs, strict=True))
        return pytree.tree_unflatten([copied(given.get(*pair)) for pair in enumerate(self.leaves)], self.structure)

    def feeds(self, hooked: HookedModel, tables: Collection[str]) -> dict[int, list[Feed | None]]:
        """For each column of each input, which of these tables it feeds. Tables that share their ids count as one.

        Adding 1, 2, ... to the columns of one row shows where each ends up, however the model reshapes them.
        """
        before = self._looked_up(hooked, self.inputs, tables)
        feeds = {}
        for place, values in self.inputs.items():
            columns = values.reshape(len(values), -1)
            found: list[Feed | None] = [None] * columns.shape[1]
            if values.dtype != torch.bool:
                moved = columns.clone()
                moved[0] += torch.arange(1, len(found) + 1).to(moved)
                after = self._looked_up(hooked, self.inputs | {place: moved.view_as(values)}, tables)
                for table, old_id, step in _changes(before, after):
                    if 0 < step <= len(found):
                        found[step - 1] = found[step - 1] or Feed(table, old_id - int(columns[0, step - 1]))
            feeds[place] = found
        return feeds

    def _looked_up(
        self, hooked: HookedModel, inputs: dict[int, Tensor], tables: Collection[str]
    ) -> list[tuple[str, Tensor]]:
        calls = []

        def any_vectors(table: str, ids: Tensor) -> Tensor:
            """The moved ids may lie outside their table."""
            if table in tables:
                calls.append((table, ids.reshape(-1).long()))
            return hooked.tables[table].weight.new_ones(ids.numel(), hooked.tables[table].embedding_dim)

        try:
            with torch.no_grad():
                hooked.run(self.batch(values[:WATCHED_ROWS] for values in inputs.values()), any_vectors)
        except (IndexError, RuntimeError, ValueError) as error:
            require(
                inputs is not self.inputs, f"forward cannot take a part of a batch's rows: {error}. {PLAIN_BATCHES}"
            )
        return calls


def _row_shapes(leaves: list[tuple[Any, Any]]) -> list[torch.Size]:
    return [leaf.shape[1:] for _, leaf in leaves if isinstance(leaf, Tensor)]


def _changes(before: list[tuple[str, Tensor]], after: list[tuple[str, Tensor]]) -> Iterator[tuple[str, int, int]]:
    """Each id that changed: its table, what it was, and by how much."""
    for (table, old), (_, new) in zip(before, after, strict=False):
        if old.shape == new.shape:
            for old_id, step in zip(old[old != new].tolist(), (new - old)[old != new].tolist(), strict=True):
                yield table, old_id, step
