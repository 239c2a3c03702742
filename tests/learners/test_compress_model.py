"""`compress_model`: the models and batches that it takes, and what it says of its result."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from own_models import (
    BATCHES,
    ITEMS,
    NOISE,
    Bags,
    DeepAndWide,
    Fused,
    auc,
    check_compressing,
    compress,
    fit,
    forward,
    predict,
    reloaded_whole,
)
from sklearn.metrics import roc_auc_score
from torch import distributed, nn
from torch.utils.data import DataLoader, StackDataset, SubsetRandomSampler

import effselect
from effselect import DivergedError, GateError, InputError

FORMS = ["codes", "rows"]
TRAIN, VALID = BATCHES[:-4], BATCHES[-4:]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return fit(DeepAndWide(), forward).eval()


@pytest.fixture(scope="module")
def result(model):
    return compress(model)


def rows_of(batches):
    return StackDataset(**{name: torch.cat([batch[name] for batch in batches]) for name in batches[0]})


def assert_same(first, second):
    torch.testing.assert_close(list(first.state_dict().values()), list(second.state_dict().values()), atol=0, rtol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", [DeepAndWide, Fused, Bags])
def test_models_are_compressed_judged_and_stored(build, form, tmp_path):
    smaller = check_compressing(build, forward, form, tmp_path).model
    for copied in (reloaded_whole(smaller), copy.deepcopy(smaller)):
        assert torch.equal(predict(copied, forward), predict(smaller, forward))
    before = predict(smaller, forward)
    assert not torch.equal(predict(fit(smaller, forward, epochs=1), forward), before)


def test_only_the_tables_change_and_padding_is_exact(model, result):
    assert_same(result.model.top, model.top)
    assert result.model.top[0].weight.data_ptr() != model.top[0].weight.data_ptr()
    assert not result.model.item(torch.tensor([0])).any()
    assert torch.equal(result.model.wide_item(torch.tensor([0])), model.wide_item(torch.tensor([0])))
    assert [table["name"] for table in result.record["tables"]] == ["item + wide_item", "noise + wide_noise"]
    with pytest.raises(InputError, match="already shrunk"):
        compress(result.model)


@pytest.mark.parametrize(("form", "size"), [("codes", "300B"), ("rows", "250B")])
def test_other_weights_are_tuned_towards_the_original_in_the_copy_alone(model, form, size):
    model = copy.deepcopy(model)
    model.top[4].bias.requires_grad_(False)
    before = copy.deepcopy(model)
    plain, tuned = (compress(model, form=form, size=size, max_auc_drop=None, tune=tune) for tune in ("tables", "all"))
    assert_same(model, before)
    distances = [(predict(each.model, forward) - predict(model, forward)).square().mean() for each in (tuned, plain)]
    assert distances[0] < distances[1]
    assert tuned.record["metrics"]["selected"]["valid"]["auc"] == pytest.approx(auc(tuned.model, forward), abs=1e-4)
    untuned = plain.model.state_dict()
    changed = {name for name, part in tuned.model.state_dict().items() if not torch.equal(part, untuned[name])}
    assert changed <= {f"top.{name}" for name, weight in model.top.named_parameters() if weight.requires_grad}


def test_tuned_weights_are_dropped_unless_other_batches_bear_them_out(model, caplog):
    def in_two_moods(model, batch):
        """What a compressed copy learns to take off in the tuning batches, it then lacks in the checking one."""
        is_compressed = not len(model.item.weight)
        return model(batch) + is_compressed * batch["shift"], batch["label"]

    train = [batch | {"shift": shift} for batch, shift in zip(TRAIN[:3], (-1, 1, 1), strict=True)]
    options = {"valid": [VALID[0] | {"shift": 0}], "size": "8x", "max_auc_drop": None, "tune": "all"}
    assert_same(compress(model, in_two_moods, train=train, **options).model.top, model.top)
    assert_same(compress(model, in_two_moods, train=train[:1], **options).model.top, model.top)
    assert "needs two training batches" in caplog.text


def test_test_batches_decide_nothing_and_are_reported(model, caplog):
    plain, tested = (compress(model, train=TRAIN[:-2], test=test) for test in (None, TRAIN[-2:]))
    assert_same(plain.model, tested.model)
    outputs = torch.cat([tested.model(batch) for batch in TRAIN[-2:]]).detach()
    expected = roc_auc_score(torch.cat([batch["label"] for batch in TRAIN[-2:]]), outputs)
    assert tested.record["metrics"]["selected"]["test"]["auc"] == pytest.approx(expected, abs=1e-4)
    assert tested.record["rows"] == {"valid": 2000, "test": 1000}
    assert "flatter" not in caplog.text
    compress(model, test=VALID[:1])
    assert "flatter" in caplog.text


def test_a_size_is_met_and_its_cost_is_reported_or_refused(model):
    def strong_noise(model, batch):
        return model["noise"](batch["noise"]).sum(1)

    torch.manual_seed(0)
    model = nn.ModuleDict({"noise": nn.Embedding(NOISE, 8)})
    record = compress(model, strong_noise, size="60x", max_auc_drop=None).record
    assert record["bytes"]["selected"]["lookup"] <= record["bytes"]["full"]["table"] / 60
    assert not record["gate"]["passed"]
    with pytest.raises(GateError, match="larger size") as error:
        compress(model, strong_noise, size="60x", max_auc_drop=0.001)
    assert error.value.figures["gate"]["auc_drop"]["value"] > 0.001


def test_where_nothing_can_be_proved_the_result_is_an_exact_copy(model, caplog, tmp_path):
    result = compress(model, max_auc_drop=0)
    assert not result.record["is_compressed"]
    assert "kept exactly" in result.record["summary"]
    assert "kept exactly" in caplog.text
    assert result.model.item.weight.data_ptr() != model.item.weight.data_ptr()
    result.save(tmp_path / "same")
    assert_same(effselect.load_shrunk(DeepAndWide(), tmp_path / "same"), model)


def test_iterators_and_forwards_that_change_their_batch_give_the_same(model, result):
    def reusing(batches):
        batch = copy.deepcopy(batches[0])
        for source in batches:
            yield {name: batch[name].copy_(source[name]) for name in batch}

    def changing(model, batch):
        label, _ = batch.pop("label"), batch["item"].add_(1)
        return model(batch | {"item": batch["item"] - 1}), label

    assert_same(compress(model, changing, train=reusing(TRAIN), valid=reusing(VALID)).model, result.model)


def test_shuffling_loaders_work_and_a_seed_repeats_them(model):
    rows = rows_of(BATCHES[:5])
    train, valid = (
        DataLoader(rows, 250, sampler=SubsetRandomSampler(part)) for part in (range(1000), range(1000, 2500))
    )
    generator = torch.get_rng_state()
    first, second = (compress(model, train=train, valid=valid, seed=3) for _ in range(2))
    assert torch.equal(generator, torch.get_rng_state())
    assert first.record["rows"] == {"valid": 1500}
    assert_same(first.model, second.model)


def test_very_many_held_out_rows_are_sampled_evenly():
    seen, table = set(), nn.Embedding(50, 1)

    def noting(table, batch):
        seen.add(batch[0])
        return table(batch[1])[:, 0]

    batches = ((number, torch.randint(50, (30_000,))) for number in range(100))
    record = compress(
        table, noting, train=[(-1, torch.arange(50))], valid=batches, output="logit", max_auc_drop=0.1
    ).record
    assert record["rows"]["valid"] == 300_000
    assert np.diff([*sorted(seen), 100]).max() <= 16


@pytest.mark.parametrize(
    ("train", "valid"),
    [
        (TRAIN, TRAIN),
        (BATCHES, VALID),
        (BATCHES, copy.deepcopy(VALID)),
        (iter(BATCHES), iter(VALID)),
        [iter(TRAIN)] * 2,
        [DataLoader(rows, 100, shuffle=True) for rows in [rows_of(VALID)] * 2],
    ],
)
def test_rows_that_trained_cannot_judge(model, train, valid):
    with pytest.raises(InputError, match="cannot judge"):
        compress(model, train=train, valid=valid)


def test_tables_and_ids_that_only_valid_looks_up_are_kept(model):
    def with_late_table(model, batch):
        return model["early"](batch) + (model["late"](batch["noise"]) if "late" in batch else 0), batch["label"]

    both = nn.ModuleDict({"early": model, "late": nn.Embedding(NOISE, 1)})
    both["late"].weight.data *= 0.01
    train = [batch | {"item": batch["item"].clamp(min=10)} for batch in TRAIN[:2]]
    result = compress(both, with_late_table, train=train, valid=[batch | {"late": True} for batch in VALID])
    assert result.record["is_compressed"]
    assert not result.record["left_whole"]
    assert auc(result.model, with_late_table) > auc(both, with_late_table) - 0.02


@pytest.mark.parametrize("form", FORMS)
def test_hashed_ids_attention_tied_tables_hooks_and_optimisers(form, tmp_path):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.item, self.history = nn.Embedding(ITEMS, 8), nn.Embedding(ITEMS, 8)
            self.hashed, self.history.weight = nn.Embedding(997, 3), self.item.weight
            self.attention, self.top = nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(19, 1)
            self.hashed.register_forward_hook(lambda _, __, vectors: vectors / 20)
            self.optimiser = torch.optim.Adam(self.parameters())

        def forward(self, batch):
            item, history = self.item(batch["item"]), self.history(batch["history"])
            attended = self.attention(item[:, None], history, history, batch["history"] == 0)[0][:, 0]
            return self.top(
                torch.cat([item, attended, self.hashed(batch["noise"] * 7919 % self.hashed.num_embeddings)], 1)
            )

    smaller = check_compressing(Attending, forward, form, tmp_path).model
    assert smaller.item.weight is smaller.history.weight
    assert {*map(id, smaller.optimiser.param_groups[0]["params"])} == {*map(id, smaller.parameters())}


def test_tables_that_cannot_be_compressed_are_left_whole_and_named(model, caplog):
    def reading_a_weight(model, batch):
        return model(batch) + model.wide_item.weight.mean(), batch["label"]

    before = copy.deepcopy(model)
    result = compress(model, reading_a_weight, tune="all")
    assert result.record["left_whole"] == {"wide_item": "its weight is also used directly"}
    assert "'wide_item'" in caplog.text
    assert result.record["bytes"]["selected"]["lookup"] == effselect.table_bytes(result.model) - 4 * ITEMS
    assert_same(model, before)
    assert_same(result.model.wide_item, model.wide_item)


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, nn.parallel.DistributedDataParallel, lambda model: torch.compile(model, backend="eager")]
)
def test_wrapped_models_are_compressed_as_bare_ones(model, result, wrap, tmp_path):
    distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = compress(wrap(model)).model
        for smaller in (wrapped, effselect.load_shrunk(DeepAndWide(), wrapped.state_dict())):
            assert torch.equal(predict(smaller, forward), predict(result.model, forward))
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize(("form", "dtype"), [("codes", torch.bfloat16), ("rows", torch.half), ("codes", torch.double)])
def test_the_result_has_the_type_of_the_original(model, form, dtype, tmp_path):
    model = copy.deepcopy(model).to(dtype)
    result = compress(model, form=form, tune="all")
    assert result.record["bytes"]["selected"]["lookup"] == effselect.table_bytes(result.model)
    assert result.model.item(torch.arange(3)).dtype == result.model.item.weight.dtype == dtype
    result.save(tmp_path / "small")
    loaded = effselect.load_shrunk(DeepAndWide().to(dtype), tmp_path / "small")
    assert torch.equal(predict(loaded, forward), predict(result.model, forward))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": []}, "train is empty"),
        ({"valid": iter([])}, "valid is empty"),
        ({"valid": VALID[0]}, "valid is a dict"),
        ({"test": []}, "test is empty"),
        ({"valid": [batch | {"label": 0 * batch["label"]} for batch in VALID]}, "one class only in valid"),
        ({"form": "code"}, "'codes'"),
        ({"tune": "everything"}, "no tune"),
        ({"output": "logits"}, "'logit'"),
        ({"output": "probability"}, "outside 0 to 1"),
        ({"size": 50}, "50x"),
        ({"max_auc_drop": -1}, "from 0"),
        ({"seed": -1}, "seed"),
        ({"regression": ["time"]}, "no head 'time'"),
        ({"forward": lambda model, batch: (model(batch).sigmoid(), batch["item"] < 9)}, 'output="probability"'),
        ({"forward": lambda model, batch: (model(batch).detach(), batch["label"])}, "no gradient"),
        ({"forward": lambda model, batch: (model(batch), model(batch))}, r"\[rows, heads\]"),
        ({"forward": lambda _, batch: forward(Fused(), batch)}, "the model that it is given"),
    ],
)
def test_mistakes_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        compress(model, **options)


@pytest.mark.parametrize("row", [3, 0], ids=["in use", "unused"])
def test_weights_that_are_not_finite_are_refused(model, row):
    broken = copy.deepcopy(model)
    broken.noise.weight.data[row] = np.inf
    with pytest.raises(DivergedError, match="not finite"):
        compress(broken)


def test_a_model_whose_predictions_are_not_finite_never_ships():
    def brittle(table, batch):
        vectors = table(batch["noise"])
        is_changed = (batch["noise"] == 7) & (vectors[:, 0] != original[7, 0])
        return vectors.sum(1) + torch.where(is_changed, torch.nan, 0)

    torch.manual_seed(0)
    original = (table := nn.Embedding(NOISE, 8)).weight.detach().clone()
    assert not compress(table, brittle).record["is_compressed"]
    with pytest.raises(DivergedError, match="not finite"):
        compress(table, brittle, size="10x", max_auc_drop=None)


def test_it_runs_and_saves_without_polars(tmp_path):
    code = (
        "import sys; sys.modules['polars'] = None; import torch, effselect; ids = torch.randint(99, (4, 500));"
        "result = effselect.compress_model(torch.nn.Embedding(99, 8), lambda table, ids: table(ids).sum(1),"
        "train=list(ids[:2]), valid=list(ids[2:]), size='3x');"
        "result.save('small'); effselect.load_shrunk(torch.nn.Embedding(99, 8), 'small')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert Path(tmp_path, "small", "report.html").is_file()
