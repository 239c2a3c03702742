"""A copy of a user's model whose embedding look-ups can be watched, moved and differentiated."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from effselect.errors import look_up, require
from effselect.learners.module.coded_tables import pooled
from effselect.learners.module.copying import copy_for_scoring
from effselect.learners.module.forward_results import ForwardResult
from effselect.learners.module.shrunk import Table
from effselect.learners.module.tables import all_tables, plain_tables, require_gradients, require_unsharded
from effselect.models.tensors import widened

Forward = Callable[[Any, Any], Any]
VectorSource = Callable[[str, Tensor], Tensor]
"""From a table's name and the ids that it was given, `[ids, dim]` vectors."""


@dataclass(frozen=True)
class LookUp:
    """One look-up in one forward pass."""

    table: str
    ids: Tensor
    """As the table was given them."""
    offsets: Tensor | None
    """For flat bags, where each begins, and where the last ends."""
    vectors: Tensor
    """`[ids, dim]`, before any pooling and in at least fp32: the leaf that gradients are taken for."""


class HookedModel:
    """Runs the user's `forward` on a copy of the model, and records each look-up in the `tables` that can be scored."""

    def __init__(self, model: nn.Module, forward: Forward, output: str, *, needs_labels: bool = True) -> None:
        self._forward, self._needs_labels = forward, needs_labels
        self.gives_probabilities = look_up({"logit": False, "probability": True}, output, "output")
        require_unsharded(model)
        require_gradients(model)
        tables, self.unscored = plain_tables(model)
        self._require_any(tables)
        # The tables are only read, so the copy shares their memory.
        self.model = copy_for_scoring(model, [modules[0].weight for modules in tables.values()])
        self.tables: dict[str, Table] = {}
        self._calls: list[LookUp] = []
        self._vectors_of: VectorSource | None = None
        for name, modules in plain_tables(self.model)[0].items():
            self.tables[name] = modules[0]
            for module in modules:
                vars(module)["forward"] = partial(self._look_up, name, module, module.weight.data)

    def set_aside(self, names: Iterable[str], reason: str) -> None:
        """Move these tables to `unscored`."""
        for name in names:
            self.unscored[name] = reason
            del self.tables[name]
        self._require_any(self.tables)

    def run(self, batch: Any, vectors_of: VectorSource | None = None) -> tuple[ForwardResult, list[LookUp]]:
        """What `forward` returns, and the look-ups made.

        `vectors_of` stands in for the tables' own weights.
        """
        return self.result_of(self.model, batch, vectors_of), [
            call for call in self._calls if call.table in self.tables
        ]

    def result_of(self, model: nn.Module, batch: Any, vectors_of: VectorSource | None = None) -> ForwardResult:
        """What `forward` returns for this or any other copy of the model."""
        self._calls, self._vectors_of = [], vectors_of
        # A compiled graph would hide the look-ups. There is none unless dynamo, a slow import, is loaded.
        with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
            result = ForwardResult.of(self._forward(model, batch))
        if not self._needs_labels:
            return result._replace(omits_labels=not result.has_labels)
        require(
            not result.omits_labels,
            "Scores need labels: forward(model, batch) must return (prediction, label) or (prediction, label, weight).",
        )
        return result

    def find_other_uses(self, batch: Any) -> None:
        """Set aside weights that are also read without their module: a smaller one would not fit there."""
        with _Uses() as uses:
            self.run(batch)
        names = {id(weights): name for name, weights in self.model.named_parameters()}
        known = {id(weights) for _, table in all_tables(self.model) for weights in table.parameters()}
        for weights in uses.looked_up - known:
            if weights in names:
                self.unscored[names[weights]] = "it is a bare parameter, and no nn.Embedding"
        read = [name for name, table in self.tables.items() if id(table.weight) in uses.read]
        self.set_aside(read, "its weight is also used directly")

    def _require_any(self, tables: Mapping[str, object]) -> None:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in self.unscored.items())
        require(
            bool(tables),
            f"No table could be scored ({reasons or 'the model has no nn.Embedding or nn.EmbeddingBag'}). "
            "Give the original model, and a forward that calls the model that it is given.",
        )

    def _look_up(
        self,
        name: str,
        table: Table,
        weight: Tensor,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """The last three parameters are named as in the modules' own forward."""
        ids = input.reshape(-1)
        source = self._vectors_of if name in self.tables else None
        vectors = source(name, input) if source else widened(weight.index_select(0, ids))
        vectors.requires_grad_()
        if isinstance(table, nn.Embedding):
            self._calls.append(LookUp(name, input, None, vectors))
            return vectors.view(*input.shape, table.embedding_dim).to(
                weight.dtype, copy=True
            )  # models may write to it in place
        bounds = (
            offsets if offsets is None or table.include_last_offset else functional.pad(offsets, (0, 1), value=len(ids))
        )
        self._calls.append(LookUp(name, input, bounds if input.dim() == 1 else None, vectors))
        settings = table.mode, table.include_last_offset, table.padding_idx
        return pooled(vectors.to(weight.dtype), input, offsets, per_sample_weights, *settings)


class _Uses(TorchFunctionMode):
    """Notes which tensors PyTorch's functions are given."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()
        self.looked_up: set[int] = set()
        self._owners: dict[Tensor, Tensor] = {}
        """For each `.data` that was taken, whose it is."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        given = {id(self._owners.get(tensor, tensor)) for tensor in _tensors([*args, *(kwargs or {}).values()])}
        if getattr(function, "__self__", None) is torch._C.TensorBase.data and result is not None:
            self._owners[result] = args[0]
            return result
        copies_only_the_form = re.fullmatch(r"new_\w+|\w+_like|to|type_as", getattr(function, "__name__", ""))
        if isinstance(result, Tensor) and not copies_only_the_form:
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
