"""A plan as the modules that would ship, in the user's own model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from effselect.compression.packing import packed_groups
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.dataset.metrics import Predictions
from effselect.jobs.own_model.distillation import Distillation
from effselect.jobs.own_model.examples import Examples
from effselect.learners.module.copying import copy_for_scoring
from effselect.learners.module.id_decoder import IdDecoder
from effselect.learners.module.learner import Batches, ModuleLearner
from effselect.learners.module.module_ids import ModuleIds, TableGroup
from effselect.learners.module.replacing import Replacement, SmallerTable, checked_copy, replaced_parts, with_tables
from effselect.learners.module.stored_state import coded_vectors, shared_row_map, state_bytes
from effselect.learners.module.tables import plain_tables
from effselect.lookup.codebooks import RowCodebook

M = TypeVar("M", bound=nn.Module)
Copy = TypeVar("Copy", bound=nn.Module)


def by_group(plan: Plan, ids: ModuleIds) -> list[list[CodedVocabulary]]:
    """Each group's vocabularies: one per field."""
    vocabularies = iter(plan.vocabularies)
    return [[next(vocabularies) for _ in group.field_starts] for group in ids.groups]


class PackedModel(Generic[M]):
    """The gate judges these very tables and weights, and `model` ships them."""

    def __init__(
        self, original: M, full: ModuleLearner, examples: Examples, distillation: Distillation | None, plan: Plan
    ) -> None:
        self.plan, self._original, self._task, self._examples = plan, original, full.task, examples
        self._distillation = distillation
        self._weights = {name: modules[0].weight for name, modules in plain_tables(original)[0].items()}
        self.tables: dict[str, Replacement] = {}
        groups = full.ids.groups
        for group, vocabularies, stored in zip(
            groups, by_group(plan, full.ids), packed_groups(plan, full.ids), strict=True
        ):
            self.tables |= zip(group.tables, self._replacements(group, vocabularies, stored), strict=True)
        self._known: dict[int, tuple[Batches, Predictions]] = {}
        self.is_finite = True
        """Whether all its predictions have been. A model may divide by a sum of vectors that is now 0."""

    @property
    def nbytes(self) -> int:
        return sum(map(self.bytes_of, self.tables))

    def bytes_of(self, name: str) -> int:
        table = self.tables[name]
        return (
            table.weights.nbytes + state_bytes([table.id_map])
            if isinstance(table, SmallerTable)
            else state_bytes([table])
        )

    def predict(self, examples: Batches) -> Predictions:
        if id(examples) not in self._known:
            found = self._examples.predictions(self._tuned(self._scoring_copy()), examples, self._task)
            if not np.isfinite(found.outputs).all():
                # The gate needs numbers, and fails those of a model that knows nothing.
                self.is_finite, found = False, replace(found, outputs=np.zeros_like(found.outputs))
            self._known[id(examples)] = examples, found
        return self._known[id(examples)][1]

    def model(self) -> M:
        return self._tuned(with_tables(self._original, self.tables))

    def _scoring_copy(self) -> nn.Module:
        """It does not last, and shares the memory of the tables that stay whole."""
        replaced = replaced_parts(self._original, self.tables)
        return checked_copy(copy_for_scoring(self._original, self._weights.values(), replaced), self.tables)

    @cached_property
    def _tuned_weights(self) -> dict[str, Tensor]:
        """Not before they are needed, as the search for a size packs plans that it never judges."""
        return self._distillation.tuned_weights(self._scoring_copy()) if self._distillation else {}

    def _tuned(self, model: Copy) -> Copy:
        weights = dict(model.named_parameters())
        for name, values in self._tuned_weights.items():
            weights[name].data.copy_(values)
        return model

    def _replacements(
        self, group: TableGroup, vocabularies: Sequence[CodedVocabulary], stored: bytes
    ) -> Iterator[Replacement]:
        """The first table holds the codes of all."""
        decoder, first_column = IdDecoder(stored), 0
        rows = [each.codebook.rows for each in vocabularies if isinstance(each.codebook, RowCodebook)]
        for number, name in enumerate(group.tables):
            weight: Tensor = self._weights[name].detach()
            padding, columns = weight[list(group.padding)], slice(first_column, first_column + weight.shape[1])
            if rows:
                shared = torch.from_numpy(np.vstack([part[:, columns] for part in rows])).to(weight)
                yield SmallerTable(torch.cat([padding, shared]), shared_row_map(decoder, weight.device, not number))
            else:
                yield coded_vectors(decoder, first_column, padding, not number)
            first_column = columns.stop
