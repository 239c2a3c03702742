import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import cells_of, learner_of, mixed, whole

from effselect.dataset import RowMap
from effselect.models.backbones import BACKBONES
from effselect.models.click_model import ClickModel
from effselect.models.dcn import CrossNetwork
from effselect.models.layers import Dense, OutputLayer
from effselect.models.options import ModelOptions
from effselect.models.pairs import FieldPairs
from effselect.models.sparse import sparse_linear


def assert_same_function(fast, plain, inputs, **tolerances):
    mix = torch.randn_like(plain)
    torch.testing.assert_close(fast, plain, **tolerances)
    gradients = (torch.autograd.grad((each * mix).sum(), inputs, retain_graph=True) for each in (fast, plain))
    torch.testing.assert_close(*gradients, **tolerances)


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 12), st.integers(1, 3))
def test_fast_cross_layers_equal_plain_ones(seed, layers, width, heads):
    torch.manual_seed(seed)
    cross = CrossNetwork(width, layers, heads).double()
    cross.biases.data.normal_()
    x = x0 = torch.randn(5, width, dtype=torch.double, requires_grad=True)
    for weights, bias in zip(cross.weights[:layers], cross.biases, strict=True):
        x = x + x0 * (x @ weights)[:, None] + bias
    assert_same_function(cross(x0), x @ cross.weights[layers:].T, [x0, cross.weights, cross.biases])


def test_field_pairs_equal_a_loop_over_pairs():
    torch.manual_seed(0)
    model = FieldPairs(4, 3, [5], 2).double()
    model.strengths.data.normal_()
    vectors = torch.randn(6, 4, 3, dtype=torch.double, requires_grad=True)
    pairs = sum(model.strengths[f, g] * (vectors[:, f] * vectors[:, g]).sum(1) for g in range(4) for f in range(g))
    assert_same_function(model(vectors), pairs[:, None] + model.deep(vectors.flatten(1)), [vectors, model.strengths])


def test_a_large_dense_layer_equals_a_linear_one(monkeypatch):
    monkeypatch.setattr("effselect.models.layers.HAS_FASTER_CONVOLUTIONS", True)
    torch.manual_seed(0)
    layer, inputs = Dense(300, 200), torch.randn(400, 300, requires_grad=True)
    plain = torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    assert_same_function(layer(inputs), plain, [inputs, *layer.parameters()], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("heads", [1, 3])
def test_the_output_layer_gives_fp32_for_bf16_features(heads):
    torch.manual_seed(0)
    head, features = OutputLayer(16, heads), torch.randn(8, 16).bfloat16().requires_grad_()
    fast, plain = head(features), head(features.float())
    torch.testing.assert_close(fast, plain)
    assert_same_function(fast, plain, [features, *head.parameters()], atol=0.05, rtol=0.02)


def test_lists_are_averaged():
    dataset = mixed()
    model, batch = ClickModel(dataset.layout, ModelOptions(hidden=(4,))), whole(dataset.train)
    plain = torch.stack([torch.stack([model.table[cell].mean(0) for cell in row]) for row in cells_of(batch)])
    torch.testing.assert_close(model.look_up(batch), plain)


@pytest.mark.parametrize("name", BACKBONES)
def test_pruning_shrinks_the_table_and_keeping_everything_changes_nothing(name):
    dataset = mixed()
    layout = dataset.layout
    model = ClickModel(layout, ModelOptions(model=name, hidden=(6, 5)))
    same = learner_of(model, dataset).under(RowMap.full(layout), dataset.counts).model
    torch.testing.assert_close(same(whole(dataset.test)), model(whole(dataset.test)))

    row_map = RowMap.keeping(layout, np.isin(np.arange(layout.table_rows), [2, 5]))
    smaller = learner_of(model, dataset).under(row_map, dataset.counts).model
    assert smaller.table.shape == (4, 8 + BACKBONES[name].wide)
    torch.testing.assert_close(smaller.table[1:3], model.table[[2, 5]])
    sites = np.average(model.table[8:], 0, dataset.counts[8:])
    np.testing.assert_allclose(smaller.table[3], sites, atol=1e-5)


def test_building_a_model_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    ClickModel(mixed().layout, ModelOptions(hidden=(4,)), seed=7)
    assert torch.equal(before, torch.get_rng_state())


@given(st.integers(0, 1000), st.integers(1, 40), st.floats(0, 1))
def test_the_product_for_sparse_inputs_equals_the_plain_one(seed, width, density):
    torch.manual_seed(seed)
    layer, inputs = torch.nn.Linear(width, 19), torch.randn(7, width) * (torch.rand(7, width) < density)
    torch.testing.assert_close(sparse_linear(inputs, layer.weight, layer.bias), layer(inputs))


def test_deepfm_equals_a_loop_over_pairs():
    torch.manual_seed(0)
    model, vectors = BACKBONES["deepfm"].build(4, 3, [5], 2), torch.randn(6, 4, 4, requires_grad=True)
    deep = vectors[:, :, :3]
    pairs = sum((deep[:, f] * deep[:, g]).sum(1) for g in range(4) for f in range(g))
    assert_same_function(
        model(vectors), (vectors[:, :, 3].sum(1) / 2 + pairs / 4)[:, None] + model.deep(deep.flatten(1)), [vectors]
    )
