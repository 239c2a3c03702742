"""Wide & Deep (Cheng et al., 2016) and DeepFM (Guo et al., 2017).

Their wide table is one more column of the deep one, so one look-up and one pruning serve both.
The wide and pair sums are scaled down by the number of fields. That leaves what the models can express unchanged;
unscaled, the table's large steps add up over the fields to noise that costs up to 0.04 AUC.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from effselect.models.layers import SharedTerm, mlp


def deep_and_wide(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The embeddings, `[batch, fields, dim]`, and the wide weights, `[batch, fields]`."""
    deep, wide = vectors.split([vectors.shape[2] - 1, 1], 2)
    return deep, wide.squeeze(2)


class WideAndDeep(nn.Module):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__()
        self.wide = SharedTerm(heads)
        self.deep = mlp(fields * dim, hidden, heads)

    def forward(self, vectors: Tensor) -> Tensor:
        deep, wide = deep_and_wide(vectors)
        return self.wide(wide.sum(1) / wide.shape[1] ** 0.5) + self.of_embeddings(deep.contiguous())

    def of_embeddings(self, deep: Tensor) -> Tensor:
        return self.deep(deep.flatten(1))


class DeepFM(WideAndDeep):
    def __init__(self, fields: int, dim: int, hidden: Sequence[int], heads: int) -> None:
        super().__init__(fields, dim, hidden, heads)
        self.pairs = SharedTerm(heads)

    def of_embeddings(self, deep: Tensor) -> Tensor:
        pairs = (deep.sum(1).square().sum(1) - deep.flatten(1).square().sum(1)) / 2
        return self.pairs(pairs / deep.shape[1]) + super().of_embeddings(deep)
