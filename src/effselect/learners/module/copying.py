"""Copies of a user's model, which itself never changes."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel, data_parallel

from effselect.errors import InputError
from effselect.models.layers import Dense

M = TypeVar("M", bound=nn.Module)


def copy_without_optimiser_state(model: M, replaced: dict[int, Any]) -> M:
    """A deep copy in which every reference to an object in `replaced`, by id, is to its replacement.

    Libraries hold their tables in caches, lists of regularised weights and optimisers, besides the modules.
    """
    for module in model.modules():
        for attribute in vars(module).values():
            if isinstance(attribute, torch.optim.Optimizer):
                replaced[id(attribute.state)] = defaultdict(dict)
            elif isinstance(attribute, Tensor) and not attribute.is_leaf:  # such as a cached loss
                replaced[id(attribute)] = attribute.detach().clone()
    try:
        copied = copy.deepcopy(model, replaced)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"copy.deepcopy cannot copy the model: {error}. Give it without the wrapper or attribute at fault."
        ) from error
    for parameter in copied.parameters():
        if not parameter.is_leaf:  # a scripted module copies its parameters with `clone`
            parameter.detach_().requires_grad_()
    return copied


def copy_for_scoring(
    model: nn.Module, shared: Iterable[Tensor], replaced: Mapping[int, Any] | None = None
) -> nn.Module:
    """A frozen copy in evaluation mode that runs on one device. It shares the memory of the weights in `shared`."""
    replaced = {id(weight): nn.Parameter(weight.data) for weight in shared} | dict(replaced or {})
    for module in model.modules():
        if isinstance(module, DistributedDataParallel):
            replaced[id(module)] = _OneRank(copy_without_optimiser_state(module.module, replaced), module.device_ids)
    copied = copy_without_optimiser_state(model, replaced).eval().requires_grad_(False)
    for module in copied.modules():
        if type(module) is nn.Linear:
            module.__class__ = Dense
        elif isinstance(module, nn.DataParallel):
            module.device_ids = module.device_ids[:1]
        elif isinstance(module, nn.RNNBase):
            # cuDNN differentiates a recurrent layer only in training mode, which differs by its dropout alone.
            module.training, module.dropout = True, 0.0
            module.flatten_parameters()
    return copied


class _OneRank(nn.Module):
    """Takes the place of `DistributedDataParallel`, whose forward would wait for the other ranks."""

    def __init__(self, module: nn.Module, device_ids: list[int] | None) -> None:
        super().__init__()
        self.module, self.device_ids = module, device_ids

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids:  # the inputs are moved there
            return data_parallel(self.module, args, self.device_ids, module_kwargs=kwargs)
        return self.module(*args, **kwargs)
