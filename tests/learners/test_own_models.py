import copy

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
    check_scoring_and_shrinking,
    fit,
    forward,
    predict,
    reloaded_whole,
)
from torch import nn

import effselect
from effselect import DivergedError, InputError


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return fit(DeepAndWide(), forward).eval()


@pytest.fixture(scope="module")
def scores(model):
    return effselect.score_model(model, BATCHES, forward)


@pytest.mark.parametrize("method", ["gain", "effselect", "effselect-zero"])
@pytest.mark.parametrize("build", [DeepAndWide, Fused, Bags])
def test_models_are_scored_shrunk_tuned_and_stored(build, method, tmp_path):
    _, smaller = check_scoring_and_shrinking(build, forward, method, tmp_path)
    assert torch.equal(predict(reloaded_whole(smaller), forward), predict(smaller, forward))


@pytest.mark.parametrize("build", [DeepAndWide, Fused, Bags])
def test_featis_equals_a_literal_algorithm_2(build):
    torch.manual_seed(0)
    model, batches = fit(build(), forward, epochs=1).eval(), BATCHES[:2]
    scores = effselect.score_model(model, batches, forward, method="effselect", points=3)
    for vocabulary in scores.ids.groups:
        found = scores[vocabulary.tables[0]]
        expected = torch.zeros(len(found))
        for batch in batches:
            for point in (1 / 3, 2 / 3, 1):
                moved, steps = copy.deepcopy(model), {}
                for own in scores.ids.groups:
                    fields, is_value = (
                        torch.tensor(np.searchsorted(own.field_starts, range(len(own.counts)), "right") - 1),
                        torch.tensor(~np.isin(range(len(own.counts)), own.padding)),
                    )
                    for name in own.tables:
                        weight = moved.get_submodule(name).weight.data
                        means = torch.stack([weight[(fields == n) & is_value].mean(0) for n in fields.unique()])
                        steps[name] = (weight - means[fields]) * is_value[:, None]
                        weight -= (1 - point) * steps[name]
                moved.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(moved(batch)[:, 0], batch["label"]).backward()
                for name in vocabulary.tables:
                    expected += (moved.get_submodule(name).weight.grad * steps[name] / 3).sum(1).abs() / len(batches)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7)


def test_deep_and_wide_tables_are_cut_together_and_padding_stays(model, scores):
    assert [own.tables for own in scores.ids.groups] == [("item", "wide_item"), ("noise", "wide_noise")]
    smaller = effselect.shrink(model, scores, keep=19)
    maps = effselect.id_maps(smaller)
    assert maps["item"].kept_ids.tolist() == maps["wide_item"].kept_ids.tolist() == list(range(20))
    assert maps["item"](torch.tensor([0, 7, 59])).tolist() == [0, 7, 20]
    assert smaller.item.rows.padding_idx == 0
    assert (len(smaller.item.weight), len(smaller.noise.weight), smaller.item.padding_idx) == (21, 1, 0)
    assert effselect.table_bytes(smaller) == (21 + 1) * (5 * 4 + 4)


def test_a_budget_in_bytes_counts_the_id_maps(model, scores):
    assert 1000 - 24 < effselect.table_bytes(effselect.shrink(model, scores, keep="1kB")) <= 1000


def test_each_field_of_a_fused_table_gets_its_own_shared_row():
    model = fit(Fused(), forward)
    smaller = effselect.shrink(model, effselect.score_model(model, BATCHES, forward), keep=5)
    # No batch holds the second field's first id.
    assert effselect.id_maps(smaller)["table"](torch.tensor([[0, NOISE]])).tolist() == [[5, 6]]
    dropped_items = [own for own in range(NOISE + 1, NOISE + ITEMS) if own not in smaller.table.id_map.kept_ids]
    torch.testing.assert_close(smaller.table.weight[6], model.table.weight[dropped_items].mean(0), atol=0.02, rtol=0)


def test_gain_needs_no_trained_model():
    scores = effselect.score_model(DeepAndWide(), BATCHES, forward)
    assert set(np.argsort(-scores["item"])[:19]) == set(range(1, 20))


def test_probabilities_score_as_their_logits_and_are_noticed(model, scores):
    def probabilities(model, batch):
        return model(batch).sigmoid(), batch["label"]

    found = effselect.score_model(model, BATCHES, probabilities, output="probability")
    np.testing.assert_allclose(found["item"], scores["item"], rtol=0.01, atol=1e-6)
    with pytest.raises(InputError, match='output="probability"'):
        effselect.score_model(model, BATCHES, lambda model, batch: (probabilities(model, batch)[0], batch["item"] < 9))
    with pytest.raises(InputError, match="outside 0 to 1"):
        effselect.score_model(model, BATCHES, forward, output="probability")


def test_tables_that_cannot_be_scored_are_named_and_left_whole(caplog):
    class Scaled(nn.Embedding):
        def forward(self, input):
            return 2 * super().forward(input)

    class Odd(DeepAndWide):
        def __init__(self):
            super().__init__()
            self.unused, self.tied, self.scaled = nn.Embedding(5, 2), nn.Embedding(ITEMS, 1), Scaled(ITEMS, 1)
            self.indexed = nn.Parameter(torch.zeros(ITEMS, 1))
            self.bounded, self.bare = nn.Embedding(ITEMS, 1, max_norm=0.1), nn.Parameter(torch.zeros(ITEMS, 1))

        def forward(self, batch):
            item = batch["item"]
            others = self.tied(item) * self.tied.weight.mean() + self.scaled(item) + self.bounded(item)
            return super().forward(batch) + others + nn.functional.embedding(item, self.bare) + self.indexed[item]

    model = Odd()
    bounded = model.bounded.weight.clone()
    scores = effselect.score_model(model, BATCHES, forward, method="effselect")
    assert set(scores.unscored) == {"unused", "tied", "scaled", "bounded", "bare", "indexed"}
    assert all(repr(name) in caplog.text for name in scores.unscored)
    assert torch.equal(model.bounded.weight, bounded)
    assert set(effselect.id_maps(effselect.shrink(model, scores))) == {"item", "noise", "wide_item", "wide_noise"}


@pytest.mark.parametrize(
    ("batches", "own_forward", "message"),
    [
        (iter(BATCHES), forward, "more than once"),
        ([], forward, "empty"),
        (BATCHES, lambda model, batch: model(batch), r"\(prediction, label\)"),
        (BATCHES, lambda model, batch: (model(batch), batch["item"]), "other than 0 and 1"),
        (BATCHES, lambda model, batch: (model(batch).detach(), batch["label"]), "no gradient"),
        (BATCHES, lambda _, batch: forward(Fused(), batch), "the model that it is given"),
    ],
)
def test_mistakes_are_refused(model, batches, own_forward, message):
    with pytest.raises(InputError, match=message):
        effselect.score_model(model, batches, own_forward)


def test_scores_of_another_model_and_of_a_broken_one_are_refused(model, scores):
    with pytest.raises(InputError, match="another model"):
        effselect.shrink(Fused(), scores)
    broken = copy.deepcopy(model)
    broken.item.weight.data[3] = np.nan
    with pytest.raises(DivergedError, match="not finite"):
        effselect.score_model(broken, BATCHES, forward, method="effselect")


def test_hooks_cached_tensors_and_the_range_of_ids_survive_shrinking():
    class Wrapping(Fused):
        def forward(self, batch):
            self.cached = self.top.weight.sum()
            ids = torch.stack([NOISE + batch["item"], batch["noise"]], 1)
            return self.top(self.table(ids % self.table.num_embeddings).flatten(1))

    model = Wrapping()
    model.table.register_forward_hook(lambda _, __, vectors: 10 * vectors)
    scores = effselect.score_model(fit(model, forward), BATCHES, forward, method="effselect")
    assert (scores.ids.groups[0].field_starts, scores.ids.groups[0].column_fields) == ((0, NOISE + 1), (1, 0))
    smaller = effselect.shrink(model, scores, keep=NOISE + ITEMS - 1)
    assert torch.equal(predict(smaller, forward), predict(model, forward))


def test_a_shrunk_table_keeps_the_interface_of_an_embedding():
    table = nn.Embedding(NOISE + 1, 2, padding_idx=NOISE)
    scores = effselect.score_model(
        table, BATCHES, lambda table, batch: (table(batch["noise"]).sum(1), batch["label"]), method="effselect"
    )
    smaller = effselect.shrink(table, scores, keep=3)
    assert isinstance(smaller, nn.Embedding)
    assert (smaller.num_embeddings, smaller.padding_idx) == (NOISE + 1, NOISE)
    smaller.weight = nn.Parameter(torch.ones(5, 2))
    assert smaller(torch.arange(NOISE + 1)).eq(1).all()
    smaller.reset_parameters()
    assert smaller(torch.tensor([0, NOISE])).any(1).tolist() == [True, False]
