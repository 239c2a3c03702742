"""A user's compressed model as a bundle, which takes raw ids."""

import copy
import json

import numpy as np
import pytest
import torch
from own_models import BATCHES, HISTORY, ITEMS, NOISE, DeepAndWide, Fused, compress, fit, forward
from torch import nn
from typer.testing import CliRunner

import effselect
import effselect.serving
from effselect import InputError
from effselect.cli.commands import app

ITEM_KEYS = [None, "007", "7", "", " a", "é\udc80", *(f"secret item {n}" for n in range(6, ITEMS))]
NOISE_KEYS = [None, *range(2**63 + 1, 2**63 + NOISE)]
KEYS = {"item": ITEM_KEYS, "noise": NOISE_KEYS}


def trained(build, forward=forward):
    torch.manual_seed(0)
    return fit(build(), forward, epochs=2).eval()


def small(model, forward=forward, **options):
    return compress(model, forward, **{"size": "6x", "max_auc_drop": None} | options)


def served(result, folder):
    effselect.export(result, to="bundle", out=folder)
    return effselect.serving.load(folder)


@torch.no_grad()
def assert_agree(bundle, rows, expected):
    np.testing.assert_allclose(bundle.predict(rows), expected.detach().squeeze(), atol=1e-5)


@pytest.fixture(scope="module", params=["codes", "rows"])
def result(request):
    return small(trained(DeepAndWide), form=request.param, keys=KEYS)


@pytest.fixture(scope="module")
def bundle(result, tmp_path_factory):
    return served(result, tmp_path_factory.mktemp("own") / "bundle")


def test_every_raw_id_gets_the_vectors_of_its_old_row(result, bundle):
    noise = torch.arange(2 * NOISE) % NOISE
    item = noise % ITEMS
    history = (1 + (item[:, None] + torch.arange(HISTORY)) % (ITEMS - 1)) * (torch.arange(HISTORY) <= item[:, None] % 4)
    rows = [
        {"item": ITEM_KEYS[i], "noise": NOISE_KEYS[n], "history": [ITEM_KEYS[h] for h in ids if h]}
        for i, n, ids in zip(item.tolist(), noise.tolist(), history.tolist(), strict=True)
    ]
    assert_agree(bundle, rows, result.model({"item": item, "noise": noise, "history": history}).sigmoid())
    assert bundle.record["bundle"]["check"]["rows"] == 1000
    assert not any(b"secret" in file.read_bytes() for file in bundle.path.iterdir())


def test_unknown_raw_ids_get_the_row_without_a_key(result, bundle):
    rows = [{"item": 7.0, "noise": f"new {n}", "history": np.array(["007"])} for n in range(3000)]
    batch = {"item": torch.tensor([2]), "noise": torch.tensor([0]), "history": torch.tensor([[1, 0, 0, 0]])}
    assert_agree(bundle, rows, result.model(batch).sigmoid().expand(3000, 1))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"item": "7", "history": ["7"]}, "no column 'noise'"),
        ({"item": "7", "noise": 1, "history": "7|007"}, "a text, where a list belongs"),
        ({"item": ["7", "007"], "noise": 1, "history": ["7"]}, "'item' holds a list"),
        ({"item": "7", "noise": 2.0**63, "history": ["7"]}, "too large to be an exact id"),
        ({"item": "7", "noise": 1, "history": ["7"] * 5}, "row 1: column 'history' holds 5 values.*at most 4"),
    ],
)
def test_rows_that_do_not_fit_are_refused(bundle, row, message):
    with pytest.raises(InputError, match=message):
        bundle.predict(row)


def test_the_command_line_exports_the_saved_folder_alone(result, bundle, tmp_path):
    copy.deepcopy(result).save(saved := tmp_path / "small")
    outcome = CliRunner().invoke(app, ["export", str(saved), "--to", "bundle", "--out", str(tmp_path / "bundle")])
    assert outcome.exit_code == 0, outcome.output
    rows = json.loads((saved / "serving.json").read_bytes())["rows"]
    assert np.array_equal(effselect.serving.load(tmp_path / "bundle").predict(rows), bundle.predict(rows))
    for options, message in (({"to": "onnx"}, "only --to bundle"), ({"to": "bundle", "int8": True}, "--int8 does not")):
        with pytest.raises(InputError, match=message):
            effselect.export(saved, out=tmp_path / "other", **options)


class Positional(nn.Module):
    """One matrix of ids and a number, a sequence that is padded on the left with 0, and a table without keys."""

    def __init__(self):
        super().__init__()
        self.items, self.noise, self.hours = nn.Embedding(ITEMS, 4), nn.EmbeddingBag(NOISE, 6), nn.Embedding(24, 2)
        self.top = nn.Linear(17, 2)

    def forward(self, matrix, history, hours):
        seen = (self.items(history) * (history != 0).unsqueeze(2) * torch.arange(HISTORY)[:, None]).mean(1)
        parts = [self.items(matrix[:, 0].long()), self.noise(matrix[:, 2:].long()), self.hours(hours), seen]
        return self.top(torch.cat([*parts, matrix[:, 1:2]], 1))


def two_heads(model, batch):
    outputs = model(*batch[:3])
    return {"click": outputs[:, 0], "seconds": 100 + outputs[:, 1]}


def positional(batch):
    matrix = torch.stack([batch["item"], batch["noise"] / 99, batch["noise"]], 1)
    return matrix, batch["history"].flip(1), batch["noise"] % 24, batch["label"]


@pytest.mark.parametrize("options", [{"form": "codes"}, {"form": "rows"}, {"size": None, "max_auc_drop": 0}])
def test_other_batches_are_served_under_the_names_of_the_tables(options, tmp_path):
    torch.manual_seed(0)
    batches, keys = [*map(positional, BATCHES[:4])], {"items": ITEM_KEYS, "noise": range(NOISE)}
    splits = {"train": batches[:2], "valid": batches[2:], "regression": ["seconds"], "output": "logit"}
    result = small(Positional(), two_heads, keys=keys, **splits | options)
    bundle, batch = served(result, tmp_path / "bundle"), positional(BATCHES[-1])
    rows = [
        {
            "items": ITEM_KEYS[int(i)],
            "input_0": x,
            "noise": n,
            "items_2": [ITEM_KEYS[h] for h in ids if h],
            "input_2": t,
        }
        for (i, x, n), ids, t in zip(*(part.tolist() for part in batch[:3]), strict=True)
    ]
    expected = two_heads(result.model, batch)
    expected = torch.stack([expected["click"].sigmoid(), expected["seconds"]], 1).detach()
    assert bundle.targets == ["click", "seconds"]
    np.testing.assert_allclose(bundle.predict(rows), expected, atol=1e-5, rtol=1e-6)
    assert len(np.unique(bundle.predict([rows[0] | {"noise": f"new {n}"} for n in range(99)]).round(4), axis=0)) == 1
    for wrong, message in (
        ({"input_0": "many"}, "finite number"),
        ({"input_2": 1.5}, "whole"),
        ({"input_2": 24}, "ids"),
    ):
        with pytest.raises(InputError, match=message):
            bundle.predict(rows[0] | wrong)


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_each_field_of_a_fused_table_has_its_offset_and_its_unknown_row(form, tmp_path):
    keys = [None, *(f"noise {n}" for n in range(1, NOISE)), None, *(f"item {n}" for n in range(1, ITEMS))]
    batches = [batch | {"item": batch["item"].clamp_min(3)} for batch in BATCHES]  # the field seems to begin later
    result = small(trained(Fused), form=form, keys={"table": keys}, train=batches[:4], valid=batches[-2:])
    noise = torch.arange(NOISE)
    rows = [{"noise": f"noise {n}", "item": f"item {n % ITEMS}"} for n in range(NOISE)]
    assert_agree(served(result, tmp_path / "b"), rows, result.model({"noise": noise, "item": noise % ITEMS}).sigmoid())


def test_a_forward_that_only_the_newer_exporter_takes_is_served(tmp_path):
    def by_length(model, batch):  # a trace would keep the number of rows
        return model(batch).reshape(len(batch["item"]) if torch.jit.is_tracing() else -1), batch["label"]

    result = small(trained(Fused), by_length, keys={"table": range(NOISE + ITEMS)}, train=BATCHES[:2])
    batch, rows = {"noise": torch.tensor([5]), "item": torch.tensor([7])}, [{"noise": 5, "item": NOISE + 7}]
    assert_agree(served(result, tmp_path / "bundle"), rows, result.model(batch).sigmoid())


def hashing(model, batch):
    return model(batch | {"noise": batch["noise"] * 7919 % NOISE}), batch["label"]


def adding_the_id(model, batch):
    return model(batch)[:, 0] + batch["noise"] / NOISE, batch["label"]


@pytest.mark.parametrize(
    ("forward", "keys", "message"),
    [
        (forward, None, "raw ids as keys"),
        (hashing, KEYS, "No input of a batch reaches 'noise'"),
        (adding_the_id, KEYS, "differs from the model.*compute on the ids"),
    ],
)
def test_what_cannot_be_served_is_saved_and_then_refused(forward, keys, message, tmp_path):
    small(trained(DeepAndWide), forward, keys=keys, train=BATCHES[:2]).save(tmp_path / "small")
    with pytest.raises(InputError, match=message):
        effselect.export(tmp_path / "small", to="bundle", out=tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_an_unknown_raw_id_of_a_fused_table_never_takes_another_fields_vector(tmp_path):
    keys = [None, *(f"noise {n}" for n in range(1, NOISE)), None, *(f"item {n}" for n in range(1, ITEMS))]
    bundle = served(small(trained(Fused), keys={"table": keys}), tmp_path / "bundle")
    for column, other, foreign in (("item", {"noise": "noise 5"}, "noise"), ("noise", {"item": "item 5"}, "item")):
        rows = [other | {column: raw} for raw in (None, *(f"{foreign} {n}" for n in range(1, 20)))]
        assert np.ptp(bundle.predict(rows)) < 1e-6


class WithSpecialId(nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = nn.Embedding(NOISE + 100, 4)

    def forward(self, batch):
        return self.noise(batch["noise"]).sum(1) + 3 * (batch["noise"] == NOISE + 50)


def test_a_model_that_treats_an_unseen_id_apart_is_refused(tmp_path):
    with pytest.raises(InputError, match="differs from the model"):
        served(small(WithSpecialId(), keys={"noise": range(NOISE + 100)}), tmp_path / "bundle")
