"""A copy of a user's model whose embedding look-ups can be watched, moved and differentiated."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from effselect.errors import look_up, require
from effselect.models.layers import Dense

Table = nn.Embedding | nn.EmbeddingBag
Forward = Callable[[Any, Any], tuple[Tensor, Tensor]]
# Probabilities this close to 0 or 1 have no gradient left.
SMALLEST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Call:
    """One look-up in one forward pass."""

    table: str
    ids: Tensor
    """As the table was given them."""
    offsets: Tensor | None
    """For flat bags, where each begins, and where the last ends."""
    vectors: Tensor
    """`[ids, dim]`, before any pooling: the leaf that gradients are taken for."""


def tables_of(model: nn.Module) -> dict[str, list[Table]]:
    """The modules around each weight, by the first one's name."""
    by_weight: dict[int, tuple[str, list[Table]]] = {}
    for name, module in model.named_modules():
        if isinstance(module, Table):
            by_weight.setdefault(id(module.weight), (name, []))[1].append(module)
    return dict(by_weight.values())


def padding_of(table: Table) -> int | None:
    """Models also mark padding by nothing but a first row of zeros."""
    if table.padding_idx is None and not table.weight[0].any() and table.weight[1:2].any():
        return 0
    return table.padding_idx


def copy_without_optimiser_state(model: nn.Module, replaced: dict[int, Any]) -> nn.Module:
    """A deep copy in which every reference to an object in `replaced`, by id, is to its replacement.

    Libraries hold their tables in caches, lists of regularised weights and optimisers, besides the modules.
    """
    for module in model.modules():
        for attribute in vars(module).values():
            if isinstance(attribute, torch.optim.Optimizer):
                replaced[id(attribute.state)] = defaultdict(dict)
            elif isinstance(attribute, Tensor) and not attribute.is_leaf:  # such as a cached loss
                replaced[id(attribute)] = attribute.detach().clone()
    return copy.deepcopy(model, replaced)


class Tap:
    def __init__(self, model: nn.Module, forward: Forward, output: str) -> None:
        self._forward = forward
        self._gives_probabilities = look_up({"logit": False, "probability": True}, output, "output")
        # The tables are only read, so the copy shares their memory.
        shared = {
            id(own[0].weight): nn.Parameter(own[0].weight.data)
            for own in tables_of(model).values()
            if own[0].max_norm is None
        }
        self.model = copy_without_optimiser_state(model, dict(shared)).eval().requires_grad_(False)
        self.tables: dict[str, Table] = {}
        self.unscored: dict[str, str] = {}
        """Why, by name."""
        self._calls: list[Call] = []
        self._move: Callable[[str, Tensor, Tensor], Tensor] | None = None
        for name, modules in tables_of(self.model).items():
            if any(type(own).forward not in (nn.Embedding.forward, nn.EmbeddingBag.forward) for own in modules):
                self.unscored[name] = f"{type(modules[0]).__name__} has a forward of its own"
            elif any(own.max_norm is not None for own in modules):
                self.unscored[name] = "it has a max_norm"
            else:
                self.tables[name] = modules[0]
                for own in modules:
                    vars(own)["forward"] = partial(self._look_up, name, own)
        for module in self.model.modules():
            if type(module) is nn.Linear:
                module.__class__ = Dense

    def run(
        self, batch: Any, move: Callable[[str, Tensor, Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor, list[Call]]:
        """Logits, labels and the look-ups made. `move(table, ids, vectors)` gives the vectors to use instead."""
        self._calls, self._move = [], move
        result = self._forward(self.model, batch)
        require(
            isinstance(result, tuple | list) and len(result) == 2,
            "forward(model, batch) must return (prediction, label).",
        )
        require(isinstance(result[0], Tensor), "forward must return its prediction as a tensor, with its gradient.")
        prediction = result[0].reshape(-1).float()
        labels = torch.as_tensor(result[1], device=prediction.device).detach().reshape(-1).float()
        require(
            len(prediction) == len(labels),
            f"forward gave {len(prediction)} predictions for {len(labels)} labels; give one of each per row.",
        )
        require(
            bool(((labels == 0) | (labels == 1)).all()),
            "forward gave labels other than 0 and 1. Turn them into two classes.",
        )
        if self._gives_probabilities:
            require(
                not ((prediction < 0) | (prediction > 1)).any(),
                'The predictions lie outside 0 to 1. For logits, leave output="probability" out.',
            )
            prediction = prediction.logit(SMALLEST_PROBABILITY)
        return prediction, labels, [call for call in self._calls if call.table in self.tables]

    def find_other_uses(self, batch: Any) -> None:
        """Set aside weights that are also read without their module: a smaller one would not fit there."""
        with _Uses() as uses:
            self.run(batch)
        names = {id(weights): name for name, weights in self.model.named_parameters()}
        for name, table in list(self.tables.items()):
            if id(table.weight) in uses.read:
                self.unscored[name] = "its weight is also used directly"
                del self.tables[name]
        known = {id(own[0].weight) for own in tables_of(self.model).values()}
        for weights in uses.looked_up - known:
            if weights in names:
                self.unscored[names[weights]] = "it is a bare parameter, and no nn.Embedding"

    def _look_up(
        self,
        name: str,
        table: Table,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """The parameters are named as in the modules' own forward."""
        ids = input.reshape(-1)
        vectors = table.weight.data.index_select(0, ids)
        if self._move and name in self.tables:
            vectors = self._move(name, ids, vectors)
        vectors.requires_grad_()
        if isinstance(table, nn.Embedding):
            self._calls.append(Call(name, input, None, vectors))
            return vectors.view(*input.shape, table.embedding_dim).clone()  # models may write to it in place
        bounds = (
            offsets if offsets is None or table.include_last_offset else functional.pad(offsets, (0, 1), value=len(ids))
        )
        self._calls.append(Call(name, input, bounds if input.dim() == 1 else None, vectors))
        places = torch.arange(len(ids), device=ids.device).view_as(input)
        if table.padding_idx is not None:
            places = places.masked_fill(input == table.padding_idx, len(ids))
        return functional.embedding_bag(
            places,
            functional.pad(vectors, (0, 0, 0, 1)),
            None if offsets is None else offsets.long(),
            mode=table.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=table.include_last_offset,
            padding_idx=len(ids),
        )


class _Uses(TorchFunctionMode):
    """Notes which tensors PyTorch's functions are given."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()
        self.looked_up: set[int] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        given = {id(tensor) for tensor in _tensors([*args, *(kwargs or {}).values()])}
        is_data_of_a_table = getattr(function, "__self__", None) is torch._C.TensorBase.data
        copies_only_the_form = re.fullmatch(r"new_\w+|\w+_like|to|type_as", getattr(function, "__name__", ""))
        if isinstance(result, Tensor) and not is_data_of_a_table and not copies_only_the_form:
            self.read |= given
        is_indexing = getattr(function, "__name__", "") in ("__getitem__", "index_select") and len(given) > 1
        if is_indexing or function in (functional.embedding, functional.embedding_bag):
            self.looked_up |= given
        return result


def _tensors(items: Iterable[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _tensors(item)
        elif isinstance(item, Tensor):
            yield item
