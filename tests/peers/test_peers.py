"""Real models of other libraries. `make test-peers` runs these in an environment that has them."""

import json
import socket
import sys
import types
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import yaml
from own_models import HISTORY, ITEMS, NOISE, check_scoring_and_shrinking, fit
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
    assert {len(own.tables) for own in scores.vocabularies} == {2}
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
    assert sorted(len(own.tables) for own in scores.vocabularies) == [2, 3]


def test_torchrec(method, tmp_path):
    import torchrec

    def build():
        tables = [
            torchrec.EmbeddingBagConfig(name=name, embedding_dim=4, num_embeddings=rows, feature_names=features)
            for name, rows, features in (("products", ITEMS, ["item", "history"]), ("noises", NOISE, ["noise"]))
        ]
        return torch.nn.ModuleDict({"bags": torchrec.EmbeddingBagCollection(tables), "top": torch.nn.Linear(12, 1)})

    def forward(model, batch):
        present, ones = batch["history"] > 0, torch.ones_like(batch["item"])
        values = torch.cat([batch["item"], batch["history"][present], batch["noise"]])
        ids = torchrec.KeyedJaggedTensor(
            ["item", "history", "noise"], values, lengths=torch.cat([ones, present.sum(1), ones])
        )
        return model["top"](model["bags"](ids).values()), batch["label"]

    check_scoring_and_shrinking(build, forward, method, tmp_path)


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
