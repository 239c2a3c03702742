"""What the original model passes, the shrunk or compressed one passes."""

import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from own_models import BATCHES, ITEMS, NOISE, Bags, DeepAndWide, Fused, compress, fit, forward
from safetensors.torch import load_file
from torch import nn

import effselect

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
STORED = Path(__file__).parents[1] / "formats" / "shrunk"


class Served(nn.Module):
    """A deep and a wide table, a fused one, and bags."""

    def __init__(self):
        super().__init__()
        self.item, self.wide = nn.Embedding(ITEMS, 8), nn.Embedding(ITEMS, 1)
        self.fused, self.bags = nn.Embedding(ITEMS + NOISE, 8), nn.EmbeddingBag(ITEMS, 8, mode="sum")
        self.top, self.offset = nn.Linear(32, 1), ITEMS

    def forward(self, item, noise, history):
        fused = self.fused(torch.stack([item, self.offset + noise], 1)).flatten(1)
        vectors = torch.cat([self.item(item), fused, self.bags(history)], 1)
        return self.top(vectors.to(self.item.weight.dtype)) + self.wide(item)


def inputs(rows):
    return tuple(BATCHES[0][name][:rows] for name in ("item", "noise", "history"))


@pytest.fixture(scope="module", params=["shrink", "codes", "rows"])
def form(request):
    return request.param


@pytest.fixture(scope="module")
def smaller(form):
    def forward(model, batch):
        return model(batch["item"], batch["noise"], batch["history"]), batch["label"]

    torch.manual_seed(0)
    model = fit(Served(), forward, epochs=1).eval()
    if form != "shrink":
        result = compress(model, forward, form=form, size="4x", max_auc_drop=None)
        assert result.record["is_compressed"]
        return result.model
    smaller = effselect.shrink(model, effselect.score_model(model, BATCHES[:1], forward, method="effselect"), keep=0.3)
    assert len(effselect.id_maps(smaller)) == 4
    return smaller


def stored_script(model):
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


DYNAMIC = [{0: torch.export.Dim.DYNAMIC}] * 3
CONVERTERS = {
    "script": stored_script,
    "trace": lambda model: torch.jit.trace(model, inputs(7)),
    "fx": torch.fx.symbolic_trace,
    "fx, script": lambda model: torch.jit.script(torch.fx.symbolic_trace(model)),
    "export": lambda model: torch.export.export(model, inputs(7), dynamic_shapes=DYNAMIC).module(),
    "compile": lambda model: torch.compile(model, backend="eager", fullgraph=True),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("converter", CONVERTERS)
def test_converted_models_predict_the_same_and_refuse_the_same(smaller, converter):
    converted = CONVERTERS[converter](smaller)
    item, *others = inputs(300)
    torch.testing.assert_close(converted(item, *others), smaller(item, *others))
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        converted(item + 2**32, *others)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx(smaller, dynamo, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    names = ["item", "noise", "history"]
    dynamic = {"dynamic_shapes": DYNAMIC} if dynamo else {"dynamic_axes": {name: {0: "rows"} for name in names}}
    torch.onnx.export(smaller, inputs(7), tmp_path / "model.onnx", input_names=names, dynamo=dynamo, **dynamic)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {name: ids.numpy() for name, ids in zip(names, inputs(300), strict=True)})
    torch.testing.assert_close(torch.tensor(found), smaller(*inputs(300)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["shrink", "rows"], indirect=True)
def test_quantize_dynamic_quantises_the_tables(smaller):
    quantised = torch.ao.quantization.quantize_dynamic(smaller, {nn.Embedding, nn.EmbeddingBag}, torch.quint8)
    assert [name for name, _ in quantised.named_parameters()] == ["top.weight", "top.bias"]
    assert effselect.table_bytes(quantised) < effselect.table_bytes(smaller) - smaller.fused.weight.nbytes / 4
    for name, ids in (("item", torch.arange(ITEMS)), ("fused", torch.arange(ITEMS + NOISE)), ("bags", inputs(50)[2])):
        table, before = quantised.get_submodule(name), smaller.get_submodule(name)
        step = np.ptp(before.weight.detach().numpy(), axis=1).max() / 255
        torch.testing.assert_close(table(ids), before(ids), atol=0.51 * step * ids[0].numel(), rtol=0)
    assert torch.equal(torch.jit.script(quantised.item)(torch.arange(ITEMS)), quantised.item(torch.arange(ITEMS)))


@pytest.mark.parametrize("form", ["shrink", "rows"], indirect=True)
def test_plain_rows_give_the_same_without_gradients_and_keep_their_hooks(smaller):
    table, ids = copy.deepcopy(smaller.item), torch.arange(ITEMS)
    expected = table(ids)
    with torch.no_grad():
        assert torch.equal(table(ids), expected)
        table.rows.register_forward_hook(lambda _, __, vectors: 2 * vectors)
        assert torch.equal(table(ids), 2 * expected)


@pytest.mark.parametrize("wrong", [-5, -1, ITEMS, 2**31, 2**32 + 7, 7 - 2**32, 7.0])
@pytest.mark.parametrize("table", ["item", "bags"])
def test_ids_that_the_original_refuses_are_refused(smaller, form, table, wrong):
    ids = torch.tensor([[3, wrong]])
    with pytest.raises((IndexError, RuntimeError)) as original:
        Served().get_submodule(table)(ids)
    with pytest.raises((original.type, IndexError) if form == "codes" else original.type):
        smaller.get_submodule(table)(ids)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_codes_pool_as_pytorch_does_and_export_for_any_length(mode, padding):
    torch.manual_seed(0)
    options = {"mode": mode, "padding_idx": padding, "include_last_offset": True}
    splits = {name: [torch.randint(99, (300, 2))] for name in ("train", "valid")}
    coded = effselect.compress_model(
        nn.EmbeddingBag(99, 16, **options), lambda bags, ids: bags(ids).sum(1), **splits, size="3x", output="logit"
    ).model
    plain = nn.EmbeddingBag.from_pretrained(coded(torch.arange(99)[:, None]), **options)
    ids, offsets = torch.tensor([3, 3, 5, 3, 7, 98, 0]), torch.tensor([0, 2, 2, 5, 7])
    exported = torch.export.export(coded, (ids[:5], offsets[:4]), dynamic_shapes=DYNAMIC[:2]).module()
    for bags in (coded, exported, torch.jit.script(coded)):
        torch.testing.assert_close(bags(ids, offsets), plain(ids, offsets))
    for given_ids in ((ids[:0], 0 * offsets), (ids.int(), offsets.int(), torch.rand(7) if mode == "sum" else None)):
        torch.testing.assert_close(coded(*given_ids), plain(*given_ids))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 39)))
def test_both_searches_equal_a_dictionary(kept):
    kept = sorted(kept)
    parts = {"kept_ids": kept, "field_starts": [0, 9, 30], "column_fields": []}
    state = {f"id_map.{name}": torch.tensor(part, dtype=torch.int32) for name, part in parts.items()}
    table = effselect.load_shrunk(nn.Embedding(40, 1), state | {"weight": torch.arange(len(kept) + 3.0)[:, None]})
    expected = [kept.index(n) if n in kept else len(kept) + (n >= 9) + (n >= 30) for n in range(40)]
    for form in (table, torch.jit.trace(table, torch.arange(2))):
        assert form(torch.arange(40)).flatten().tolist() == expected


@pytest.mark.parametrize("build", [DeepAndWide, Fused, Bags])
def test_the_first_stored_format_predicts_as_it_did(build):
    expected, path = json.loads((STORED / "expected.json").read_text()), STORED / f"{build.__name__}.safetensors"
    batch = {name: torch.tensor(values) for name, values in expected["batch"].items()}
    for state in (path, load_file(path)):
        loaded = effselect.load_shrunk(build(), state).eval()
        torch.testing.assert_close(forward(loaded, batch)[0].flatten(), torch.tensor(expected[build.__name__]))
    assert not loaded.load_state_dict(state).missing_keys
