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
from own_models import BATCHES, HISTORY, ITEMS, NOISE, check_scoring_and_shrinking, fit, predict
from planted import QUICK, clicks, with_history

import effselect

pytestmark = pytest.mark.parametrize("method", ["gain", "effselect"])


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    # DeepCTR-Torch asks a server for its latest version when it is imported.
    monkeypatch.setitem(sys.modules, "deepctr_torch.utils", types.SimpleNamespace(check_version=lambda _: None))
    # FuxiCTR imports Ray, which queries cloud metadata when started. Its layers and npz loader never use it.
    for name in ("ray", "ray.data", "ray.data.datasource", "ray.data.datasource.filename_provider"):
        monkeypatch.setitem(sys.modules, name, MagicMock(FilenameProvider=object))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a test reached for the network"))


@pytest.mark.parametrize("backbone", ["DCN", "DeepFM"])
def test_torch_rechub(backbone, method, tmp_path):
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models import ranking

    def build():
        history = SequenceFeature("history", ITEMS, 4, shared_with="item", padding_idx=0)
        features = [SparseFeature("item", ITEMS, 4, padding_idx=0), SparseFeature("noise", NOISE, 4), history]
        return getattr(ranking, backbone)(features, 2 if backbone == "DCN" else features, {"dims": [16]})

    def forward(model, batch):
        return model(batch), batch["label"]

    _, smaller = check_scoring_and_shrinking(build, forward, method, tmp_path, "probability")
    # Its features cache their tables, where a full-size one must not linger.
    assert smaller.embedding.features[1].embed is smaller.embedding.embed_dict["noise"]


@pytest.mark.parametrize("backbone", ["DCN", "DeepFM"])
def test_deepctr_torch(backbone, method, tmp_path):
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

    def build():
        history = VarLenSparseFeat(SparseFeat("history", ITEMS, 4, embedding_name="item"), HISTORY)
        features = [SparseFeat("item", ITEMS, 4), SparseFeat("noise", NOISE, 4), history]
        model = getattr(models, backbone)(features, features, dnn_hidden_units=(16,))
        model.compile("adam", "binary_crossentropy")
        return fit(model, forward, "probability", 1, model.optim)

    def forward(model, batch):
        return model(torch.column_stack([batch["item"], batch["noise"], batch["history"]]).float()), batch["label"]

    scores, smaller = check_scoring_and_shrinking(build, forward, method, tmp_path, "probability")
    assert {len(own.tables) for own in scores.ids.groups} == {2}
    before = smaller.embedding_dict["item"].weight.clone()
    fit(smaller, forward, "probability", 1, smaller.optim)
    assert not torch.equal(smaller.embedding_dict["item"].weight, before)
    smaller.zero_grad()
    smaller.get_regularization_loss().backward()
    assert smaller.embedding_dict["item"].weight.grad.any()


def fuxictr_map(folder):
    from fuxictr.features import FeatureMap

    feature_map = FeatureMap(folder.name, str(folder))
    feature_map.load(str(folder / "feature_map.json"), {"embedding_dim": 4})
    return feature_map


def test_fuxictr_layers(method, tmp_path):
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

    scores, _ = check_scoring_and_shrinking(build, forward, method, tmp_path)
    assert sorted(len(own.tables) for own in scores.ids.groups) == [2, 3]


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


def test_torchrec_in_the_first_stored_format(method):
    stored = Path(__file__).parents[1] / "formats" / "shrunk"
    loaded = effselect.load_shrunk(torchrec_model(), stored / "TorchRec.safetensors")
    expected = json.loads((stored / "expected.json").read_text())
    batch = {name: torch.tensor(values) for name, values in expected["batch"].items()}
    torch.testing.assert_close(torchrec_forward(loaded, batch)[0].flatten(), torch.tensor(expected["TorchRec"]))


def test_sharded_torchrec_is_refused(method, tmp_path):
    from torchrec.distributed import DistributedModelParallel

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        sharded = DistributedModelParallel(torchrec_model(), device=torch.device("cpu"))
        with pytest.raises(effselect.InputError, match="sharded"):
            effselect.score_model(sharded, BATCHES, torchrec_forward, method=method)
    finally:
        torch.distributed.destroy_process_group()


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
