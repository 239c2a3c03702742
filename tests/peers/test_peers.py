"""Real models of other libraries. `make test-peers` runs these in an environment that has them."""

import copy
import json
import socket
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import yaml
from own_models import (
    BATCHES,
    HISTORY,
    ITEMS,
    NOISE,
    check_compressing,
    check_scoring_and_shrinking,
    compress,
    fit,
    forward,
    predict,
)
from planted import QUICK, clicks, with_history
from torch.utils._pytree import tree_leaves, tree_map

import effselect
import effselect.serving

METHODS, FORMS = ["gain", "effselect"], ["codes", "rows"]
each_method, each_form = pytest.mark.parametrize("method", METHODS), pytest.mark.parametrize("form", FORMS)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    # DeepCTR-Torch asks a server for its latest version when it is imported.
    monkeypatch.setitem(sys.modules, "deepctr_torch.utils", types.SimpleNamespace(check_version=lambda _: None))
    # FuxiCTR imports Ray, which queries cloud metadata when started. Its layers and npz loader never use it.
    for name in ("ray", "ray.data", "ray.data.datasource", "ray.data.datasource.filename_provider"):
        monkeypatch.setitem(sys.modules, name, MagicMock(FilenameProvider=object))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a test reached for the network"))


def check_exports(model, inputs, tmp_path):
    """`inputs` gives the model's one argument for a number of rows."""
    import onnxruntime

    expected, traced = model.eval()(inputs(300)).detach(), torch.jit.trace(model, (inputs(7),))
    torch.testing.assert_close(traced(inputs(300)), expected)
    names = list(inputs(7)) if isinstance(inputs(7), dict) else ["ids"]
    arrays = dict(zip(names, tree_leaves(inputs(300)), strict=True))
    shapes = (tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, inputs(7)),)
    for options in (
        {"dynamo": True, "dynamic_shapes": shapes},
        {"dynamo": False, "dynamic_axes": {n: {0: "rows"} for n in names}},
    ):
        torch.onnx.export(model, (inputs(7), {}), tmp_path / "model.onnx", input_names=names, **options)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {given.name: arrays[given.name].numpy() for given in session.get_inputs()})
        torch.testing.assert_close(torch.tensor(found), expected)


def check_bundle(model, forward, form, tables, names, tmp_path):
    """`tables` and `names` say what the model and its bundle call item and noise, and the bundle history."""
    raw_ids = [None, *(f"id {n}" for n in range(1, NOISE))]
    keys = dict(zip(tables, (raw_ids[:ITEMS], raw_ids), strict=True))
    result = compress(model.eval(), forward, form=form, output="probability", keys=keys)
    bundle = effselect.serving.load(effselect.export(result, to="bundle", out=tmp_path / "bundle"))
    cells = zip(*(BATCHES[0][name].tolist() for name in ("item", "noise", "history")), strict=True)
    rows = [(raw_ids[item], raw_ids[noise], [raw_ids[n] for n in history if n]) for item, noise, history in cells]
    found = bundle.predict([dict(zip(names, row, strict=True)) for row in rows])
    np.testing.assert_allclose(found, forward(result.model, BATCHES[0])[0].detach().flatten(), atol=1e-5)


def rechub_model(backbone):
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models import matching, ranking

    pooling, layers = "concat" if backbone == "DIN" else "mean", {"dims": [16]}
    history = SequenceFeature("history", ITEMS, 4, pooling, shared_with="item", padding_idx=0)
    features = item, noise, _ = [
        SparseFeature("item", ITEMS, 4, padding_idx=0),
        SparseFeature("noise", NOISE, 4),
        history,
    ]
    if backbone == "DIN":
        return ranking.DIN([noise], [history], [item], layers, layers)
    if backbone == "DSSM":
        return matching.DSSM([noise, history], [item], layers, layers)
    return getattr(ranking, backbone)(features, 2 if backbone == "DCN" else features, layers)


@each_method
@pytest.mark.parametrize("backbone", ["DCN", "DeepFM"])
def test_torch_rechub(backbone, method, tmp_path):
    _, smaller = check_scoring_and_shrinking(lambda: rechub_model(backbone), forward, method, tmp_path, "probability")
    # Its features cache their tables, where a full-size one must not linger.
    assert smaller.embedding.features[1].embed is smaller.embedding.embed_dict["noise"]


@each_form
@pytest.mark.parametrize("backbone", ["DeepFM", "DIN", "DSSM"])
def test_torch_rechub_is_compressed_and_exported(backbone, form, tmp_path):
    smaller = check_compressing(lambda: rechub_model(backbone), forward, form, tmp_path, "probability").model
    check_exports(
        smaller, lambda rows: {name: BATCHES[0][name][:rows] for name in ("item", "noise", "history")}, tmp_path
    )


@each_form
def test_torch_rechub_is_served_by_raw_ids(form, tmp_path):
    model, tables = fit(rechub_model("DIN"), forward, "probability"), ("item", "noise")
    check_bundle(model, forward, form, [f"embedding.embed_dict.{n}" for n in tables], [*tables, "history"], tmp_path)


def deepctr_model(backbone):
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

    history = VarLenSparseFeat(SparseFeat("history", ITEMS, 4, embedding_name="item"), HISTORY)
    features = [SparseFeat("item", ITEMS, 4), SparseFeat("noise", NOISE, 4), history]
    model = getattr(models, backbone)(features, features, dnn_hidden_units=(16,))
    model.compile("adam", "binary_crossentropy")
    return fit(model, deepctr_forward, "probability", 1, model.optim)


def deepctr_forward(model, batch):
    return model(torch.column_stack([batch["item"], batch["noise"], batch["history"]]).float()), batch["label"]


@each_method
@pytest.mark.parametrize("backbone", ["DCN", "DeepFM"])
def test_deepctr_torch(backbone, method, tmp_path):
    scores, smaller = check_scoring_and_shrinking(
        lambda: deepctr_model(backbone), deepctr_forward, method, tmp_path, "probability"
    )
    assert {len(own.tables) for own in scores.ids.groups} == {2}
    before = smaller.embedding_dict["item"].weight.clone()
    fit(smaller, deepctr_forward, "probability", 1, smaller.optim)
    assert not torch.equal(smaller.embedding_dict["item"].weight, before)
    smaller.zero_grad()
    smaller.get_regularization_loss().backward()
    assert smaller.embedding_dict["item"].weight.grad.any()


@each_form
def test_deepctr_torch_is_served_by_raw_ids(form, tmp_path):
    tables = ["embedding_dict.item", "embedding_dict.noise"]
    check_bundle(deepctr_model("DeepFM"), deepctr_forward, form, tables, ["item", "noise", "history"], tmp_path)


@each_form
def test_deepctr_torch_is_compressed_and_exported(form, tmp_path):
    smaller = check_compressing(lambda: deepctr_model("DeepFM"), deepctr_forward, form, tmp_path, "probability").model
    check_exports(smaller, lambda rows: deepctr_forward(torch.nn.Identity(), BATCHES[0])[0][:rows], tmp_path)
    if form == "rows":  # it masks id 0, and declares no padding
        maps, batch = effselect.id_maps(smaller), BATCHES[0]
        rows = {
            name: maps[f"embedding_dict.{name.replace('history', 'item')}"](batch[name])
            for name in ("item", "noise", "history")
        }
        plain = effselect.without_id_maps(smaller)
        assert torch.equal(deepctr_forward(plain, batch | rows)[0], deepctr_forward(smaller, batch)[0])
    assert smaller.get_regularization_loss().isfinite()
    fit(smaller, deepctr_forward, "probability", 1, smaller.optim)


def fuxictr_map(folder):
    from fuxictr.features import FeatureMap

    feature_map = FeatureMap(folder.name, str(folder))
    feature_map.load(str(folder / "feature_map.json"), {"embedding_dim": 4})
    return feature_map


@pytest.mark.parametrize("job", METHODS + FORMS)
def test_fuxictr_layers(job, tmp_path):
    from fuxictr.pytorch import layers

    ids = {"source": "", "type": "categorical", "padding_idx": 0}
    history = {
        "type": "sequence",
        "max_len": HISTORY,
        "share_embedding": "item",
        "feature_encoder": "layers.MaskedAveragePooling()",
    }
    features = [
        {"item": ids | {"vocab_size": ITEMS}},
        {"noise": ids | {"vocab_size": NOISE}},
        {"history": ids | history | {"vocab_size": ITEMS}},
    ]
    (tmp_path / "feature_map.json").write_text(json.dumps({"dataset_id": tmp_path.name, "features": features}))

    def build():
        feature_map = fuxictr_map(tmp_path)
        embedding, fm = layers.FeatureEmbedding(feature_map, 4), layers.FactorizationMachine(feature_map)
        return torch.nn.ModuleDict({"embedding": embedding, "fm": fm, "mlp": layers.MLP_Block(12, [16], output_dim=1)})

    def forward(model, batch):
        inputs = {name: batch[name] for name in ("item", "noise", "history")}
        vectors = model["embedding"](inputs)
        return model["fm"](inputs, vectors) + model["mlp"](vectors.flatten(1)), batch["label"]

    if job in FORMS:
        groups = [
            table["name"].split(" + ") for table in check_compressing(build, forward, job, tmp_path).record["tables"]
        ]
    else:
        groups = [group.tables for group in check_scoring_and_shrinking(build, forward, job, tmp_path)[0].ids.groups]
    assert sorted(map(len, groups)) == [2, 3]


def torchrec_model(pooled=True):
    import torchrec

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            config = torchrec.EmbeddingBagConfig if pooled else torchrec.EmbeddingConfig
            tables = [
                config(name=name, embedding_dim=4, num_embeddings=rows, feature_names=features)
                for name, rows, features in (("products", ITEMS, ["item", "history"]), ("noises", NOISE, ["noise"]))
            ]
            self.bags = (torchrec.EmbeddingBagCollection if pooled else torchrec.EmbeddingCollection)(tables)
            self.top = torch.nn.Linear(12 if pooled else 8, 1)

    class Pooled(Model):
        def forward(self, ids: torchrec.KeyedJaggedTensor):
            return self.top(self.bags(ids).values())

    class Unpooled(Model):
        def forward(self, ids):
            vectors = self.bags(ids)
            return self.top(torch.cat([vectors["item"].values(), vectors["noise"].values()], 1))

    return Pooled() if pooled else Unpooled()


def torchrec_forward(model, batch):
    import torchrec

    present, ones = batch["history"] > 0, torch.ones_like(batch["item"])
    values = torch.cat([batch["noise"], batch["item"], batch["history"][present]])
    lengths = torch.cat([ones, ones, present.sum(1)])
    return model(torchrec.KeyedJaggedTensor(["noise", "item", "history"], values, lengths=lengths)), batch["label"]


@each_method
@pytest.mark.parametrize("pooled", [True, False])
def test_torchrec(pooled, method, tmp_path):
    import torchrec.fx
    from torchrec.inference.modules import quantize_inference_model

    _, smaller = check_scoring_and_shrinking(lambda: torchrec_model(pooled), torchrec_forward, method, tmp_path)
    name = f"bags.{'embedding_bags' if pooled else 'embeddings'}.noises"
    assert smaller.get_submodule(name).num_embeddings == effselect.id_maps(smaller)[name].num_embeddings == NOISE
    expected = predict(smaller, torchrec_forward)
    quantised = quantize_inference_model(copy.deepcopy(smaller))
    assert [name for name, _ in quantised.named_parameters()] == ["top.weight", "top.bias"]
    torch.testing.assert_close(predict(quantised, torchrec_forward), expected, atol=0.05, rtol=0)
    if pooled:
        for model in (smaller, quantised):
            traced = torch.jit.script(torchrec.fx.symbolic_trace(model))
            torch.testing.assert_close(predict(traced, torchrec_forward), predict(model, torchrec_forward))
        scripted = torch.jit.script(smaller.bags)
        vectors = [torchrec_forward(bags, BATCHES[0])[0].values() for bags in (scripted, smaller.bags)]
        assert torch.equal(*vectors)
    with pytest.raises(effselect.InputError, match="already shrunk"):
        effselect.score_model(smaller, BATCHES, torchrec_forward, method=method)
    with pytest.raises(effselect.InputError, match="quantised"):
        effselect.score_model(quantize_inference_model(torchrec_model(pooled)), BATCHES, torchrec_forward)


@each_form
@pytest.mark.parametrize("pooled", [True, False])
def test_torchrec_is_compressed(pooled, form, tmp_path):
    import torchrec.fx
    from torchrec.inference.modules import quantize_inference_model

    smaller = check_compressing(lambda: torchrec_model(pooled), torchrec_forward, form, tmp_path).model
    expected = predict(smaller, torchrec_forward)
    if pooled:
        traced = torch.jit.script(torchrec.fx.symbolic_trace(smaller))
        torch.testing.assert_close(predict(traced, torchrec_forward), expected)
        vectors = [
            torchrec_forward(bags, BATCHES[0])[0].values() for bags in (torch.jit.script(smaller.bags), smaller.bags)
        ]
        torch.testing.assert_close(*vectors)
    if form == "rows":
        quantised = quantize_inference_model(copy.deepcopy(smaller))
        step = max(float(weight.detach().abs().max()) for weight in smaller.bags.parameters()) / 127
        bound = step * float(smaller.top.weight.detach().abs().sum())
        torch.testing.assert_close(predict(quantised, torchrec_forward), expected, atol=bound, rtol=0)
        (products, noises), plain, batch = (
            effselect.id_maps(smaller).values(),
            effselect.without_id_maps(smaller),
            BATCHES[0],
        )
        rows = {"item": products(batch["item"]), "history": products(batch["history"]), "noise": noises(batch["noise"])}
        assert type(plain.bags) is type(torchrec_model(pooled).bags)
        assert torch.equal(torchrec_forward(plain, batch | rows)[0], torchrec_forward(smaller, batch)[0])


def test_torchrec_in_the_first_stored_format():
    stored = Path(__file__).parents[1] / "formats" / "shrunk"
    loaded = effselect.load_shrunk(torchrec_model(), stored / "TorchRec.safetensors")
    expected = json.loads((stored / "expected.json").read_text())
    batch = {name: torch.tensor(values) for name, values in expected["batch"].items()}
    torch.testing.assert_close(torchrec_forward(loaded, batch)[0].flatten(), torch.tensor(expected["TorchRec"]))


@each_method
def test_sharded_torchrec_is_refused(method, tmp_path):
    from torchrec.distributed import DistributedModelParallel

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        sharded = DistributedModelParallel(torchrec_model(), device=torch.device("cpu"))
        with pytest.raises(effselect.InputError, match="sharded"):
            effselect.score_model(sharded, BATCHES, torchrec_forward, method=method)
    finally:
        torch.distributed.destroy_process_group()


@each_method
def test_an_export_loads_in_fuxictr(method, tmp_path):
    from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
    from fuxictr.pytorch.layers import FeatureEmbedding

    rows = with_history(clicks()).rename({"site": "type", "noise": "a.b"})
    run = effselect.select(rows, keep=30, method=method, shared="item+history", **QUICK)
    folder = effselect.export(run, rows, to="fuxictr", out=tmp_path / "clicks").path
    config = yaml.safe_load((folder / "dataset_config.yaml").read_text())["clicks"]
    feature_map = fuxictr_map(folder)
    embedding = FeatureEmbedding(feature_map, 4)
    for split, expected in run.record["rows"].items():
        (batch,) = NpzDataLoader(feature_map, config[f"{split}_data"], batch_size=10_000, num_workers=0)
        assert batch.pop("label").sum() == run.record["positives"][split]
        vectors = embedding(batch)
        assert vectors.shape == (expected, 4, 4)
        assert np.isfinite(vectors.detach().numpy()).all()
    assert sum(len(weights) for weights in embedding.parameters()) == 30 + 2 * 3
