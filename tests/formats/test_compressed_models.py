"""Folders as `compress_model` first saved them, less their reports. Every version must load them.

In `tests`, `python -m formats.test_compressed_models` writes them. Never do so once their format is released.
"""

import json
from pathlib import Path

import pytest
import torch
from own_models import BATCHES, ITEMS, Bags, DeepAndWide, Fused, compress, fit
from torch import nn

import effselect

FOLDER, FORMS = Path(__file__).with_name("compressed"), ["codes", "rows"]
INPUTS = ("item", "noise", "history")
KEYS = {"0.item": [None, *(f"item {number}" for number in range(1, ITEMS))]}


def build():
    return nn.ModuleList([DeepAndWide(), Fused(), Bags()])


def forward(models, batch):
    return sum(model(batch) for model in models)[:, 0], batch.get("label")


def stored(form):
    expected = json.loads((FOLDER / f"{form}.json").read_bytes())
    return effselect.load_shrunk(build(), FOLDER / form).eval(), {
        name: torch.tensor(part) for name, part in expected.items()
    }


@pytest.mark.parametrize("form", FORMS)
def test_a_model_predicts_as_it_did(form):
    model, expected = stored(form)
    torch.testing.assert_close(forward(model, expected)[0], expected["predicted"])
    record = json.loads((FOLDER / form / "run.json").read_bytes())
    assert record["is_compressed"]
    assert effselect.table_bytes(model) == record["bytes"]["selected"]["lookup"]


def test_raw_ids_have_the_rows_that_they_had():
    file = json.loads((FOLDER / "rows" / "keys-0-0_item.json").read_bytes())
    rows = effselect.id_maps(stored("rows")[0])["0.item"](torch.arange(1, ITEMS))
    assert [file["rows"].get(key, *file["unknown_rows"]) for key in KEYS["0.item"][1:]] == rows.tolist()


if __name__ == "__main__":
    torch.manual_seed(0)
    trained, batch = fit(build(), forward).eval(), {name: BATCHES[-1][name][:100] for name in INPUTS}
    for form in FORMS:
        result = compress(trained, forward, form=form, keys=KEYS if form == "rows" else None)
        result.save(FOLDER / form)
        (FOLDER / form / "report.html").unlink()
        content = batch | {"predicted": forward(result.model, batch)[0]}
        (FOLDER / f"{form}.json").write_text(json.dumps({name: part.tolist() for name, part in content.items()}) + "\n")
