"""Training uses no operator whose result varies from run to run on CUDA. The meta device takes the GPU's branches."""

import numpy as np
import pytest
import torch
from planted import mixed, whole
from torch.utils._python_dispatch import TorchDispatchMode

from effselect.models.backbones import BACKBONES
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.models.selector import StepContext
from effselect.models.tensors import gather_rows, select_repeatably
from effselect.profit.kept import InteractionModel
from effselect.profit.space import SearchModel
from effselect.scoring.fields import concrete
from effselect.scoring.fields.autofield import FieldChoices
from effselect.scoring.optfs import ValueGates
from effselect.scoring.per_sample.adafs import AdaFS
from effselect.scoring.per_sample.l2x import L2X
from effselect.scoring.per_sample.mvfs import MvFS

# From the documentation of torch.use_deterministic_algorithms. The gradients of index_select, gather and
# repeat_interleave show as index_add and scatter_add.
NONDETERMINISTIC = {
    *("index_add", "index_copy", "scatter.src", "scatter_add", "scatter_reduce", "put"),
    *("cumsum", "bincount", "histc", "median.dim", "nll_loss_forward", "convolution"),
}
SLOT_LOGITS = (concrete.Direct, concrete.Shared, concrete.Separate, concrete.FullyConnected, concrete.Diagonal)
GATES = {
    "optfs": lambda ids, fields: ValueGates(ids, 3),
    "autofield": lambda ids, fields: FieldChoices(fields, 3),
    **{kind.__name__: lambda ids, fields, kind=kind: kind(fields, 8, 1) for kind in (AdaFS, L2X, MvFS)},
    **{kind.__name__: lambda ids, fields, kind=kind: concrete.Slots(kind(fields, fields), 3) for kind in SLOT_LOGITS},
}
MODELS = {
    **{name: ModelOptions(model=name, hidden=(8,)) for name in BACKBONES},
    "search": SearchModel(order=3, rank=2),
    **{
        f"kept {output}": InteractionModel(sets=[(0, 1), (0, 2), (0, 1, 2)], weights=[1.0] * 3, output=output)
        for output in ("linear", "mlp")
    },
}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, overload = operator.__name__.split(".")
        self.names |= {name.rstrip("_"), f"{name.rstrip('_')}.{overload}"}
        return operator(*args, **(kwargs or {}))


def operators_of_a_pass(options, gate, monkeypatch):
    train = mixed().train
    model, batch = ClickModel(train.layout, options), whole(train)
    model.selector = gate and gate(train.layout.table_rows, batch.fields)
    model.to("meta")
    with Operators() as operators:
        rows = gather_rows(model.table, batch.ids).requires_grad_()
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # the meta device has none
        model.raw_outputs(rows, batch, StepContext(0, 0.0, 0, np.random.default_rng(0), leads=True)).sum().backward()
    assert rows.grad is not None
    assert "mul" in operators.names
    return operators.names


@pytest.mark.parametrize("model", MODELS)
def test_backbones_use_no_nondeterministic_operator(model, monkeypatch):
    assert not operators_of_a_pass(MODELS[model], None, monkeypatch) & NONDETERMINISTIC


@pytest.mark.parametrize("gate", GATES)
def test_gates_use_no_nondeterministic_operator(gate, monkeypatch):
    assert not operators_of_a_pass(MODELS["dcn-v2"], GATES[gate], monkeypatch) & NONDETERMINISTIC


def test_a_selections_gradient_sums_repeated_indices():
    values = torch.arange(4.0, requires_grad=True)
    selected = select_repeatably(values, torch.tensor([3, 1, 3], dtype=torch.int32))
    selected.sum().backward()
    assert (selected.tolist(), values.grad.tolist()) == ([3, 1, 3], [0, 1, 0, 2])
