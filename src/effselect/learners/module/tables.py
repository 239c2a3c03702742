"""The embedding tables of a user's model: which there are, and which can be scored and replaced."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from effselect.errors import require
from effselect.learners.module.shrunk import ReplacedTable, ShrunkCollection, Table

# By name, as importing these libraries is slow, and TorchRec may be absent.
SHARDED_CLASSES = {"DTensor", "ShardedTensor", "FSDPModule", "FullyShardedDataParallel", "ShardedModule"}
# The class names that a scripted or quantised table has.
CONVERTED_TABLES = {
    f"{form}Embedding{kind}" for form in ("", "Shrunk", "Coded") for kind in ("", "Bag", "Collection", "BagCollection")
}


def all_tables(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Each table by name, in any form. The parts of a shrunk or quantised one are not listed again."""
    parts: set[nn.Module] = set()
    for name, module in model.named_modules():
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        is_converted = (is_scripted or _is_quantised(module)) and _class_name(module) in CONVERTED_TABLES
        if module not in parts and (is_converted or isinstance(module, Table | ShrunkCollection)):
            yield name, module
            if is_converted or isinstance(module, ReplacedTable | ShrunkCollection):
                parts.update(module.modules())


def plain_tables(model: nn.Module) -> tuple[dict[str, list[Table]], dict[str, str]]:
    """The modules around each weight that can be replaced, by the first one's name; and why each other cannot."""
    by_weight: dict[int, tuple[str, list[nn.Module]]] = {}
    for name, module in all_tables(model):
        weight = _own_weight(module)
        by_weight.setdefault(id(module if weight is None else weight), (name, []))[1].append(module)
    tables, reasons = {}, {}
    for name, modules in by_weight.values():
        if reason := next(filter(None, map(_obstacle, modules)), None):
            reasons[name] = reason
        else:
            tables[name] = [module for module in modules if isinstance(module, Table)]
    return tables, reasons


def padding_of(table: Table) -> int | None:
    """Models also mark padding by nothing but a first row of zeros."""
    if table.padding_idx is None and not table.weight[0].any() and table.weight[1:2].any():
        return 0
    return table.padding_idx


def require_unsharded(model: nn.Module) -> None:
    require(isinstance(model, nn.Module), f"The model is a {type(model).__name__}; give an nn.Module.")
    for name, module in model.named_modules():
        classes = {base.__name__ for part in (module, *module._parameters.values()) for base in type(part).__mro__}
        require(
            classes.isdisjoint(SHARDED_CLASSES),
            f"{repr(name) if name else 'The model'} is sharded, so no process holds all of it. "
            "Load its full state_dict into an unsharded model, and give that.",
        )


def require_gradients(model: nn.Module) -> None:
    """Refuse a model through which no gradient could reach the tables."""
    for name, module in model.named_modules():
        require(
            not _is_quantised(module) or _class_name(module) in CONVERTED_TABLES,
            f"The layer {name!r} is quantised, and passes no gradient to the tables. "
            "Score and shrink the model first, and quantise the result.",
        )
    for name, parameter in model.named_parameters():
        require(not parameter.is_meta, f"{name!r} is on the meta device, and has no values. Load the weights first.")


def _obstacle(module: nn.Module) -> str | None:
    """Why the module's vectors are not simply the rows of a weight that can be replaced."""
    if isinstance(module, ReplacedTable | ShrunkCollection):
        return "it is already shrunk"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is scripted or traced"
    if not isinstance(module, Table):
        return "it is quantised"
    if (weight := _own_weight(module)) is None:
        return (
            "its weight is computed, as under pruning or weight_norm; "
            "prune.remove, remove_weight_norm or remove_parametrizations makes it a parameter"
        )
    if type(weight.data) is not Tensor or not weight.is_floating_point():
        return "its weight is quantised, or no plain tensor"
    if "forward" in vars(module) or type(module).forward not in (nn.Embedding.forward, nn.EmbeddingBag.forward):
        return f"{type(module).__name__} has a forward of its own"
    return None if module.max_norm is None else "it has a max_norm"


def _own_weight(module: nn.Module) -> Tensor | None:
    """Reading `module.weight` would run a parametrization, which may change its state."""
    return dict(module.named_parameters(recurse=False)).get("weight")


def _is_quantised(module: nn.Module) -> bool:
    """PyTorch's and TorchRec's quantised modules share no base class, but all say so in their printed name."""
    is_of_a_library = type(module).__module__.startswith(("torch.ao.", "torchrec."))
    return is_of_a_library and "Quantized" in module._get_name() and "Reference" not in module._get_name()


def _class_name(module: nn.Module) -> str:
    return str(module.original_name) if isinstance(module, torch.jit.ScriptModule) else type(module).__name__
