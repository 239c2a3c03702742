"""Saving and loading a compressed model, and serving it by raw ids."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from own_models import BATCHES, ITEMS, NOISE, Bags, DeepAndWide, Fused, compress, fit, forward, predict
from safetensors.torch import load_file, save_file
from torch import nn

import effselect
from effselect import InputError

ITEM_KEYS = [None, "=1+1", "007", "7", "", 'a,"b"\n', "</script>", "é\udc80", *(f"item {n}" for n in range(8, ITEMS))]
NOISE_KEYS = np.arange(NOISE, dtype=np.uint64) + 2**63


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return fit(DeepAndWide(), forward).eval()


@pytest.fixture(scope="module")
def codes(model):
    return compress(model)


@pytest.fixture(scope="module")
def rows(model):
    return compress(model, form="rows", keys={"item": ITEM_KEYS, "noise": NOISE_KEYS})


def key_files(result, folder):
    result.save(folder)
    return {file["table"]: file for file in map(json.loads, map(type(folder).read_bytes, folder.glob("keys-*.json")))}


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_the_folder_holds_the_record_and_each_form_of_the_state_loads(form, request, tmp_path):
    result = request.getfixturevalue(form)
    result.save(str(folder := tmp_path / "new" / "small"))
    assert {path.suffix for path in folder.iterdir()} - {".onnx"} == {".json", ".safetensors", ".html"}
    assert json.loads((folder / "run.json").read_bytes()).items() >= result.record.items()
    effselect.save_shrunk(result.model, tmp_path / "ours")
    save_file(result.model.state_dict(), tmp_path / "theirs")
    for state in (folder / "model.safetensors", tmp_path / "ours", tmp_path / "theirs", load_file(tmp_path / "ours")):
        loaded = effselect.load_shrunk(DeepAndWide(), state)
        assert torch.equal(predict(loaded, forward), predict(result.model, forward))
    loaded.load_state_dict(result.model.state_dict())
    assert torch.equal(predict(loaded, forward), predict(result.model, forward))


def test_shared_tensors_are_stored_once(tmp_path):
    def build():
        table = nn.Embedding(NOISE, 8)
        return nn.ModuleDict({"first": table, "second": table})

    def summed(model, batch):
        return (model["first"](batch["noise"]) + model["second"](batch["item"])).sum(1), batch["label"]

    result = compress(build(), summed, size="4x", max_auc_drop=None)
    result.save(tmp_path / "small")
    tensors = load_file(tmp_path / "small" / "model.safetensors")
    assert sum(tensor.nbytes for tensor in tensors.values()) < effselect.table_bytes(result.model) + 200
    assert torch.equal(predict(effselect.load_shrunk(build(), tensors), summed), predict(result.model, summed))


def test_saving_replaces_only_an_earlier_save_and_only_when_it_is_whole(codes, rows, tmp_path, monkeypatch):
    folder = tmp_path / "small"
    rows.save(folder)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with monkeypatch.context() as patched:
        patched.setattr(type(folder), "write_text", lambda *_, **__: open("/no/such/folder/file", "w"))  # noqa: PTH123, SIM115
        with pytest.raises(OSError, match="No such"):
            codes.save(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    for _ in range(2):
        codes.save(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["model.safetensors", "report.html", "run.json"]
    assert list(tmp_path.iterdir()) == [folder]

    (folder / "notes.txt").write_text("mine")
    (other := tmp_path / "other").mkdir()
    (other / "model.safetensors").write_text("mine")
    for place, message in ((folder, "notes.txt"), (other, "never overwritten"), (folder / "notes.txt", "is a file")):
        for result in (codes, rows):
            with pytest.raises(InputError, match=message) as refusal:
                result.save(place)
            assert "--" not in str(refusal.value)
    assert (folder / "notes.txt").read_text() == (other / "model.safetensors").read_text() == "mine"


def test_a_model_that_changed_is_not_saved_as_the_judged_one(codes, tmp_path, caplog):
    changed = copy.deepcopy(codes)
    changed.model.top[0].weight.data += 1
    changed.save(tmp_path / "small")
    assert "were changed" in caplog.text
    assert "were changed" in json.loads((tmp_path / "small" / "run.json").read_bytes())["summary"]


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_other_models_and_damaged_files_are_refused(form, request, tmp_path):
    request.getfixturevalue(form).save(folder := tmp_path / "small")
    shorter, wider = DeepAndWide(), DeepAndWide()
    shorter.noise, wider.noise = nn.Embedding(NOISE - 1, 4), nn.Embedding(NOISE, 5)
    for other in (Fused(), shorter, wider):
        with pytest.raises(InputError, match="another model"):
            effselect.load_shrunk(other, folder)
    file = shutil.copytree(folder, tmp_path / "cut") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    for path, message in ((file, "damaged"), (file.parent, "damaged"), (tmp_path, "no file or saved model")):
        with pytest.raises(InputError, match=message):
            effselect.load_shrunk(DeepAndWide(), path)


def test_raw_ids_find_their_rows_in_a_model_of_plain_tables(rows, tmp_path):
    files, plain = key_files(rows, tmp_path / "small"), effselect.without_id_maps(rows.model)
    new_rows = {}
    for name, raw_ids in (("item", ITEM_KEYS), ("noise", NOISE_KEYS)):
        file, (unknown,) = files[name], files[name]["unknown_rows"]
        new_rows[name] = torch.tensor(
            [file["padding_rows"]["0"] if raw is None else file["rows"].get(str(raw), unknown) for raw in raw_ids]
        )
        assert torch.equal(new_rows[name], effselect.id_maps(rows.model)[name](torch.arange(len(raw_ids))))
        assert (new_rows[name] == 0).nonzero().tolist() == [[0]]  # models find padding by `ids == 0`
        assert type(plain.get_submodule(name)) is nn.Embedding
        assert plain.get_submodule(name).num_embeddings == file["table_rows"]
    assert plain.state_dict().keys() == DeepAndWide().state_dict().keys()
    new_rows["history"] = new_rows["item"]
    batch = {name: new[BATCHES[-1][name]] for name, new in new_rows.items()}
    assert torch.equal(plain(batch), rows.model(BATCHES[-1]))


def test_plain_tables_keep_their_hooks_and_codes_have_none(codes):
    model = fit(Bags(), forward, epochs=1)
    model.items.register_forward_hook(lambda _, __, vectors: 2 * vectors)
    scores = effselect.score_model(model, BATCHES[:2], forward, method="effselect")
    for smaller in (compress(model, form="rows").model, effselect.shrink(model, scores)):
        plain, ids = effselect.without_id_maps(smaller), BATCHES[0]["history"]
        assert type(plain.items) is nn.EmbeddingBag
        assert torch.equal(plain.items(effselect.id_maps(smaller)["items"](ids)), smaller.items(ids))
    with pytest.raises(InputError, match='form="rows"'):
        effselect.without_id_maps(codes.model)


@pytest.mark.parametrize("series", [pl.Series, lambda keys: pd.Series(keys, index=range(len(keys), 0, -1))])
def test_a_fused_table_lists_every_raw_id_and_an_unknown_row_per_field(series, tmp_path):
    keys = [f"noise {n}" for n in range(NOISE)] + [f"item {n}" for n in range(ITEMS)]
    result = compress(fit(Fused(), forward), form="rows", keys={"table": series(keys)})
    file = key_files(result, tmp_path / "small")["table"]
    assert file["rows"] == dict(zip(keys, result.model.table.id_map(torch.arange(len(keys))).tolist(), strict=True))
    assert (
        max(file["rows"][key] for key in keys[:NOISE])
        < file["unknown_rows"][1]
        <= min(file["rows"][key] for key in keys[NOISE + 1 :])
    )


def test_the_keys_of_an_exact_copy_keep_their_rows(model, tmp_path):
    result = compress(model, form="rows", keys={"noise": range(NOISE)}, max_auc_drop=0)
    file = key_files(result, tmp_path / "same")["noise"]
    assert (file["rows"], file["unknown_rows"]) == ({str(n): n for n in range(NOISE)}, [])


@pytest.mark.parametrize(
    ("keys", "form", "message"),
    [
        ({"item": ITEM_KEYS[1:]}, "codes", "59 raw ids"),
        (ITEM_KEYS, "rows", "must be a dict"),
        ({"items": ITEM_KEYS}, "rows", "Did you mean 'item'"),
        ({"item": ITEM_KEYS[1:]}, "rows", "59 raw ids, and the table has 60 rows"),
        ({"item": [7, *ITEM_KEYS[1:]]}, "rows", "'7' more than once"),
        ({"item": np.arange(60.0)}, "rows", "holds a float"),
        ({"item": dict.fromkeys(ITEM_KEYS)}, "rows", "is a dict"),
    ],
)
def test_keys_that_do_not_fit_are_refused(model, keys, form, message):
    with pytest.raises(InputError, match=message):
        compress(model, form=form, keys=keys)
