"""Modules that take the place of a table, and decode each id's vector from its code."""

# torch.jit does not declare the public names that it exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import copy
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from effselect.learners.module.coded import CodedVectors, is_eager
from effselect.learners.module.shrunk import ReplacedTable, Table


class CodedTable(ReplacedTable):
    """Its `weight` has no rows. It is there for code that asks it for its device, type or width."""

    if TYPE_CHECKING:  # TorchScript refuses annotated submodules
        vectors: CodedVectors

    def reset_parameters(self) -> None:
        """Codes are not trained."""


class CodedEmbedding(CodedTable, nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only under this test alone)
            if is_eager(input):
                return self._eagerly(input)
        return self.vectors(input)

    @torch.jit.unused
    def _eagerly(self, ids: Tensor) -> Tensor:
        """Finding and calling the module would take as long as looking up a few ids."""
        vectors: Any = self._modules["vectors"]
        return vectors.eagerly(ids)


class CodedEmbeddingBag(CodedTable, nn.EmbeddingBag):
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        vectors = self.vectors(input.reshape(-1))
        return pooled(
            vectors, input, offsets, per_sample_weights, self.mode, self.include_last_offset, self.padding_idx
        )


def coded_like(table: Table, weight: nn.Parameter, vectors: CodedVectors) -> CodedTable:
    coded: Any = copy.deepcopy(table, {id(table.weight): weight})
    coded.__class__ = CodedEmbeddingBag if isinstance(table, nn.EmbeddingBag) else CodedEmbedding
    coded.vectors = vectors.train(table.training)
    assert isinstance(coded, CodedTable)
    return coded


def pooled(
    vectors: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    per_sample_weights: Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Tensor:
    """What an `nn.EmbeddingBag` with these settings gives, from `[ids, dim]` vectors that are looked up already."""
    if padding_idx is None:
        return _bags(vectors, ids, offsets, per_sample_weights, mode, include_last_offset)
    # Given a padding_idx, embedding_bag would fix the number of ids in an exported graph.
    is_padding, neutral = (ids == padding_idx).reshape(-1, 1), -math.inf if mode == "max" else 0.0
    bags = _bags(vectors.masked_fill(is_padding, neutral), ids, offsets, per_sample_weights, mode, include_last_offset)
    if mode == "mean":
        real_shares = _bags((~is_padding).type_as(vectors), ids, offsets, None, mode, include_last_offset)
        return bags / real_shares.masked_fill(real_shares == 0, 1)
    return bags.masked_fill(bags == neutral, 0) if mode == "max" else bags


def _bags(
    vectors: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, include_last_offset: bool
) -> Tensor:
    return functional.embedding_bag(
        # Counted by a sum, as tracers would keep the length of an `arange`.
        torch.ones_like(ids, dtype=torch.int64).reshape(-1).cumsum(0).reshape_as(ids) - 1,
        vectors,
        None if offsets is None else offsets.long(),
        norm_type=2.0,  # torch.fx records the default, 2, which TorchScript then refuses
        mode=mode,
        per_sample_weights=weights,
        include_last_offset=include_last_offset,
    )
