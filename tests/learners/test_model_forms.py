"""Models that were pruned, wrapped, converted or given several heads: scored rightly, or told why not."""

import copy

import numpy as np
import pytest
import torch
from own_models import BATCHES, ITEMS, DeepAndWide, Fused, fit, forward, predict
from torch import distributed, nn
from torch.ao.quantization import quantize_dynamic
from torch.nn.utils import parametrizations, parametrize, prune

import effselect
from effselect import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*quantize")


def score(model, forward=forward, method="effselect"):
    return effselect.score_model(model, BATCHES[:4], forward, method=method)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return fit(DeepAndWide(), forward, epochs=1).eval()


@pytest.fixture
def _one_rank(tmp_path):
    distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def shrunk(table):
    scores = score(table, lambda table, batch: (table(batch["noise"] % 9).sum(1), batch["label"]))
    return effselect.shrink(table, scores, keep=5)


CHANGES = {
    "prune": (lambda table: prune.l1_unstructured(table, "weight", 0.3), "computed"),
    "old weight_norm": (nn.utils.weight_norm, "computed"),
    "weight_norm": (parametrizations.weight_norm, "computed"),
    "spectral_norm": (parametrizations.spectral_norm, "computed"),
    "tanh": (lambda table: parametrize.register_parametrization(table, "weight", nn.Tanh()), "computed"),
    "script": (torch.jit.script, "scripted"),
    "trace": (lambda table: torch.jit.trace(table, torch.arange(3)), "traced"),
    "quantise": (lambda table: quantize_dynamic(nn.Sequential(table), dtype=torch.quint8)[0], "quantised"),
    "shrink": (shrunk, "already shrunk"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_table_is_named_and_left_as_it_is(model, change):
    apply, reason = CHANGES[change]
    earlier_scores = score(model)
    model.noise = apply(model.noise).eval()
    scores = score(model)
    assert list(scores.unscored) == ["noise"]
    assert reason in scores.unscored["noise"]
    smaller = effselect.shrink(model, scores, keep=0.2)
    for name in scores.tables:
        kept = effselect.id_maps(smaller)[name].kept_ids
        assert torch.equal(smaller.get_submodule(name)(kept), model.get_submodule(name)(kept))
    assert torch.equal(smaller.noise(BATCHES[0]["noise"]), model.noise(BATCHES[0]["noise"]))
    assert all(parameter.is_leaf for parameter in smaller.parameters())
    with pytest.raises(InputError, match=reason):
        effselect.shrink(model, earlier_scores)
    with pytest.raises(InputError, match=f"No table could be scored.*{reason}"):
        score(model.noise)


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("method", ["gain", "effselect"])
@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, nn.parallel.DistributedDataParallel, lambda model: torch.compile(model, backend="eager")]
)
def test_wrapped_models_are_scored_and_shrunk_as_bare_ones(model, wrap, method):
    wrapped = wrap(model)
    expected, found = score(model, method=method), score(wrapped, method=method)
    np.testing.assert_array_equal(found.values, expected.values)
    assert torch.equal(
        predict(effselect.shrink(wrapped, found), forward), predict(effselect.shrink(model, expected), forward)
    )


def test_scripted_and_pruned_layers_above_the_tables_change_nothing(model):
    prune.l1_unstructured(model.top[0], "weight", 0.3)
    expected = score(model)
    model.top[4] = torch.jit.script(model.top[4])
    np.testing.assert_allclose(score(model)["item"], expected["item"], rtol=1e-4)


@pytest.mark.usefixtures("_one_rank")
def test_models_that_cannot_be_scored_at_all_are_refused(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    locked = copy.deepcopy(model)
    locked.stream = (batch for batch in BATCHES)
    for changed, message in (
        (quantize_dynamic(model), "'top.0' is quantised"),
        (torch.jit.trace(model, BATCHES[0]), "traced"),
        (torch.export.export(model, (BATCHES[0],)).module(), "no nn.Embedding"),
        (fully_shard(copy.deepcopy(model), mesh=init_device_mesh("cpu", (1,))), "sharded"),
        (copy.deepcopy(model).to("meta"), "meta device"),
        (locked, "cannot copy"),
    ):
        with pytest.raises(InputError, match=message):
            score(changed)


def test_a_weight_read_through_data_is_used_directly(model):
    scores = score(
        model, lambda model, batch: (model(batch) + model.wide_item.weight.data[batch["item"]], batch["label"])
    )
    assert list(scores.unscored) == ["wide_item"]


def test_shrink_notices_when_kept_ids_get_other_vectors():
    class Restarting(Fused):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.table.weight.data = self.table.weight.data + 1

    model = Restarting()
    with pytest.raises(InputError, match="kept ids get other vectors"):
        effselect.shrink(model, score(model))


@pytest.mark.parametrize("method", ["gain", "effselect"])
def test_stacked_heads_score_as_each_does_alone(model, method):
    def both(model, batch):
        logits = model(batch)
        return torch.cat([logits, 1 - logits / 2], 1), torch.stack([batch["label"], batch["noise"] % 3 == 0], 1)

    rates = torch.cat([both(model, batch)[1] for batch in BATCHES[:4]]).float().mean(0).numpy()
    alone = [score(model, lambda *given, n=n: [part[:, n] for part in both(*given)], method).values for n in range(2)]
    np.testing.assert_allclose(
        score(model, both, method).values, np.average(alone, 0, weights=1 / (rates * (1 - rates))), rtol=1e-4, atol=1e-9
    )
    with pytest.raises(InputError, match=r"\[rows, heads\]"):
        score(model, lambda *given: (both(*given)[0], both(*given)[1].T), method)


def test_recurrent_layers_run_in_training_mode_without_dropout():
    def recurrent(model, batch):
        assert model["rnn"].training  # or cuDNN refuses the backward pass
        return model["rnn"](model["item"](batch["history"]))[0][:, -1].sum(1), batch["label"]

    model = nn.ModuleDict({"item": nn.Embedding(ITEMS, 4), "rnn": nn.LSTM(4, 4, 2, batch_first=True, dropout=0.5)})
    found = score(model.eval(), recurrent)["item"]
    assert (model["rnn"].training, model["rnn"].dropout) == (False, 0.5)
    model["rnn"].dropout = 0.0
    np.testing.assert_array_equal(found, score(model, recurrent)["item"])
    assert found[1:].all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_tables_are_summed_in_fp32(dtype):
    def summed(table, batch):
        return table(batch["item"] % 3).float().sum(1), batch["label"]

    torch.manual_seed(0)
    half = nn.Embedding(50_000, 2, dtype=dtype)
    half.weight.data += 1
    full = copy.deepcopy(half).float()
    scores = score(full, summed)
    np.testing.assert_allclose(score(half, summed)[""], scores[""], rtol=0.02)
    assert torch.equal(
        effselect.shrink(half, scores, keep=2).weight, effselect.shrink(full, scores, keep=2).weight.to(dtype)
    )


def test_the_probe_of_a_cpu_model_stays_off_the_gpu(model, monkeypatch):
    expected = score(model, method="gain")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    np.testing.assert_array_equal(score(model, method="gain")["item"], expected["item"])
