"""Rows with known causes for users' own models, and what must hold for any such model."""

import copy
import io

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import effselect

ITEMS, NOISE, HISTORY = 60, 400, 4


def make_batches(rows=8000, size=500):
    """Id 0 is padding. Items 1 to 19 decide the label, as `item` and in `history`; `noise` has more ids."""
    random = np.random.default_rng(0)
    effects = np.zeros(ITEMS)
    effects[1:20] = np.resize([2.0, -2.0], 19)
    item, noise = random.integers(1, ITEMS, rows), random.integers(1, NOISE, rows)
    lengths = random.integers(1, HISTORY + 1, rows)
    history = random.integers(1, ITEMS, (rows, HISTORY)) * (np.arange(HISTORY) < lengths[:, None])
    label = random.logistic(size=rows) < effects[item] + effects[history].sum(1) / lengths
    columns = {"item": item, "noise": noise, "history": history, "label": label.astype(np.float32)}
    return [
        {name: torch.tensor(own[start : start + size]) for name, own in columns.items()}
        for start in range(0, rows, size)
    ]


BATCHES = make_batches()


class DeepAndWide(nn.Module):
    """The item table serves two fields, and each vocabulary has a wide table too."""

    def __init__(self):
        super().__init__()
        self.item, self.noise = nn.Embedding(ITEMS, 4, padding_idx=0), nn.Embedding(NOISE, 4)
        self.wide_item, self.wide_noise = nn.Embedding(ITEMS, 1), nn.Embedding(NOISE, 1)
        self.top = nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
        for table in (self.item, self.noise, self.wide_item, self.wide_noise):
            table.weight.data *= 0.01

    def forward(self, batch):
        history = self.item(batch["history"])
        history = history.sum(1) / (history.sum(2) != 0).sum(1, keepdim=True)  # a zero vector marks padding
        deep = self.top(torch.cat([self.item(batch["item"]), self.noise(batch["noise"]), history], 1))
        return deep + self.wide_item(batch["item"]) + self.wide_noise(batch["noise"])


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.top = nn.Embedding(NOISE + ITEMS, 4), nn.Linear(8, 1)
        self.table.weight.data *= 0.01

    def forward(self, batch):
        return self.top(self.table(torch.stack([batch["noise"], NOISE + batch["item"]], 1)).flatten(1))


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.EmbeddingBag(ITEMS, 4, mode="mean", padding_idx=0)
        self.noise = nn.EmbeddingBag(NOISE, 4, mode="sum", include_last_offset=True)
        self.top = nn.Linear(12, 1)
        for table in (self.items, self.noise):
            table.weight.data *= 0.01

    def forward(self, batch):
        rows = torch.arange(len(batch["item"]) + 1)
        noise = self.noise(input=batch["noise"], offsets=rows, per_sample_weights=batch["item"] / 60)
        return self.top(torch.cat([self.items(batch["item"], rows[:-1]), self.items(batch["history"]), noise], 1))


def forward(model, batch):
    return model(batch), batch["label"]


def fit(model, forward, output="logit", epochs=4, optimiser=None):
    optimiser = optimiser or torch.optim.Adam(model.parameters(), 0.02)
    functional = torch.nn.functional
    loss = functional.binary_cross_entropy_with_logits if output == "logit" else functional.binary_cross_entropy
    model.train()
    for batch in BATCHES[:-4] * epochs:
        optimiser.zero_grad()
        prediction, label = forward(model, batch)
        loss(prediction.reshape(-1), label).backward()
        optimiser.step()
    return model


@torch.no_grad()
def predict(model, forward):
    model.eval()
    return torch.cat([forward(model, batch)[0].reshape(-1) for batch in BATCHES[-4:]])


def auc(model, forward):
    return roc_auc_score(torch.cat([batch["label"] for batch in BATCHES[-4:]]), predict(model, forward))


def check_scoring_and_shrinking(build, forward, method, path, output="logit"):
    """Returns the scores and the smaller model."""
    torch.manual_seed(0)
    model = fit(build(), forward, output)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    scores = effselect.score_model(model, BATCHES[:-4], forward, output=output, method=method)
    assert model.training
    assert torch.equal(generator, torch.get_rng_state())
    assert not scores.unscored

    assert torch.equal(predict(effselect.shrink(model, scores, keep=1.0), forward), predict(model, forward))
    smaller = effselect.shrink(model, scores, keep=0.1)
    assert effselect.table_bytes(smaller) < 0.2 * effselect.table_bytes(model)
    assert auc(smaller, forward) > max(auc(model, forward) - 0.02, 0.65)

    pruned = predict(smaller, forward)
    assert not torch.equal(predict(fit(smaller, forward, output, epochs=1), forward), pruned)
    effselect.save_shrunk(smaller, path / "smaller.safetensors")
    loaded = effselect.load_shrunk(build(), path / "smaller.safetensors")
    assert torch.equal(predict(loaded, forward), predict(smaller, forward))
    assert effselect.table_bytes(loaded) == effselect.table_bytes(smaller)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    return scores, smaller


def compress(model, forward=forward, **options):
    """2,000 rows cannot prove the default tolerance."""
    options = {"train": BATCHES[:-4], "valid": BATCHES[-4:], "max_auc_drop": 0.02} | options
    return effselect.compress_model(model, forward, **options)


def check_compressing(build, forward, form, path, output="logit"):
    torch.manual_seed(0)
    model = fit(build(), forward, output)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    gradients = [copy.deepcopy(weight.grad) for weight in model.parameters()]
    result = compress(model, forward, form=form, output=output)
    assert all(module.training for module in (*model.modules(), *result.model.modules()))
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close([weight.grad for weight in model.parameters()], gradients, atol=0, rtol=0)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)

    record, smaller = result.record, result.model
    assert record["is_compressed"]
    assert not record["left_whole"]
    assert record["bytes"]["full"]["table"] == effselect.table_bytes(model)
    assert record["bytes"]["selected"]["lookup"] == effselect.table_bytes(smaller) < effselect.table_bytes(model)
    assert sum(table["bytes_selected"] for table in record["tables"]) == effselect.table_bytes(smaller)
    for name, judged in (("full", model), ("selected", smaller)):  # rounding decides ties between shared rows
        assert abs(record["metrics"][name]["valid"]["auc"] - auc(judged, forward)) < 1e-4
    assert record["gate"]["passed"]
    assert auc(smaller, forward) > auc(model, forward) - 0.02

    result.save(path / "small")
    for state in (path / "small", smaller.state_dict()):
        loaded = effselect.load_shrunk(build(), state)
        assert torch.equal(predict(loaded, forward), predict(smaller, forward))
        assert effselect.table_bytes(loaded) == effselect.table_bytes(smaller)
    return result


def reloaded_whole(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)
