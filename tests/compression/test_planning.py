"""What a model's gradients and traffic say about its values, and the search that follows."""

import numpy as np
import pytest
import torch
from own_models import BATCHES, Bags, DeepAndWide, Fused, fit, forward
from torch import nn

import effselect
from effselect.compression.axis_codes import axis_codes
from effselect.compression.compensation import Compensator
from effselect.compression.planner import Planner
from effselect.compression.sensitivity import Sensitivities, sensitivities
from effselect.compression.survey import Survey
from effselect.compression.traffic import future_traffic, unknown_ids
from effselect.compression.vocabularies import JoinedTables
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.table_usage import TableUsage


def learner_of(model, batches, forward=forward):
    hooked = HookedModel(model, forward, "logit")
    usage = TableUsage(hooked, batches, keep_rows=False)
    return ModuleLearner(hooked, usage.ids, usage.task)


@pytest.mark.parametrize("build", [DeepAndWide, Fused, Bags])
def test_the_sampled_gradients_foresee_what_moving_the_vectors_does_to_each_example(build):
    torch.manual_seed(0)
    learner = learner_of(fit(build(), forward, epochs=1), BATCHES[:2])
    joined = JoinedTables(learner.layout, learner.tables())
    found = sensitivities(learner, BATCHES[:1], joined, np.ones(1), 10**9)
    vectors, before = [joined.vectors(number) for number in range(len(found.occurrences))], learner.predict(BATCHES[:1])
    for table in joined.tables:
        table.weights.add_(
            1e-3 * torch.randn_like(table.weights) * torch.tensor(~learner.ids.is_padding[table.ids, None])
        )
    foreseen = np.zeros(found.examples)
    for number, (part, old) in enumerate(zip(found.occurrences, vectors, strict=True)):
        moves = (joined.vectors(number) - old)[part.ids]
        np.add.at(foreseen, part.examples, (part.gradients(slice(None)) * moves).sum(1))
    chances = before.targets.expected(before.outputs)[:, 0]
    changes = (learner.predict(BATCHES[:1]).outputs - before.outputs)[:, 0] * np.sqrt(chances * (1 - chances))
    np.testing.assert_allclose(foreseen, changes, atol=0.03 * changes.std() + 1e-6)


def test_a_bounded_sample_is_spread_over_the_batches_and_all_are_counted():
    learner = learner_of(Fused(), BATCHES)
    joined = JoinedTables(learner.layout, learner.tables())
    whole, part = (sensitivities(learner, BATCHES, joined, np.ones(1), most) for most in (10**9, 20_000))
    assert (whole.examples, part.examples, part.rows) == (8000, 2000, 8000)
    np.testing.assert_array_equal(whole.counts, part.counts)
    sampled = torch.cat([batch["noise"] for batch in BATCHES[::4]])
    assert sorted(part.occurrences[0].ids - 1) == sorted(sampled.tolist())


def counted(ids, size):
    last_seen = np.zeros(size)
    last_seen[ids] = np.arange(len(ids)) / len(ids)
    return Sensitivities(len(ids), np.bincount(ids, minlength=size).astype(float), np.zeros(size), last_seen, None, [])


def test_traffic_follows_held_out_rows_by_class_and_by_id_only_for_unknown_values():
    random, size = np.random.default_rng(0), 30_000
    unknown, gone, lasting, once, lacking = (
        0,
        np.arange(1, 100),
        np.arange(100, 200),
        np.arange(200, 5200),
        np.arange(10_000, size),
    )
    train = np.concatenate([random.choice(gone, 5000), once, random.choice(lasting, 5000)])
    held_out = np.concatenate([np.full(2000, unknown), random.choice(lasting, 2000), random.choice(lacking[1:], 1000)])
    random.shuffle(held_out)
    held_out[:30] = lacking[0]  # a burst
    passes = counted(train, size), counted(held_out, size), slice(None)
    traffic = future_traffic(*passes, unknown_ids(*passes, np.ones(size, bool)), np.ones(size))
    assert traffic[unknown] == pytest.approx(0.4, abs=0.01)
    assert traffic[lasting].sum() == pytest.approx(0.4, abs=0.03)
    assert traffic[gone].sum() + traffic[once].sum() < 0.03
    # Whether held-out rows happen to hold one of these must not matter, or they could not judge.
    assert len(np.unique(traffic[lacking])) == 1
    assert traffic[5200:].sum() == pytest.approx(0.2, abs=0.02)


class Sum(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, 8) for size in sizes)

    def forward(self, ids):
        return sum(table(column).sum(1) for table, column in zip(self.tables, ids.T, strict=True)) / 3


def labelled(model, ids):
    with torch.no_grad():
        return [(part, torch.bernoulli(model(part).sigmoid())) for part in ids.split(2000)]


def by_ids(model, batch):
    return model(batch[0]), batch[1]


def test_one_field_makes_up_for_another_that_it_follows_from(monkeypatch):
    torch.manual_seed(0)
    model, videos = Sum(2000, 2001), torch.randint(2000, (40_000,))
    batches = labelled(model, torch.stack([videos, videos + 1], 1))
    learner = learner_of(model, batches, by_ids)
    planner = Planner.of(Survey.of(learner, batches[:-2], batches[-2:], learner.ids.is_padding, np.ones(1)), axis_codes)

    def loss():
        sums = np.zeros((2, 2002))
        for place, start, coded in zip(
            sums, learner.layout.starts, planner.plan(planner.price_for(1e-3)).vocabularies, strict=True
        ):
            place[coded.ids - start - 1] = coded.codebook.vectors(coded.tiers, coded.numbers).sum(1) / 3
        return np.square(
            sums[0, videos] + sums[1, videos + 1] - model(torch.cat([ids for ids, _ in batches])).detach().numpy()
        ).mean()

    compensated = loss()
    monkeypatch.setattr(Compensator, "shifts", lambda *_: 0)
    assert compensated < 0.7 * loss()


@pytest.mark.parametrize("form", ["codes", "rows"])
@pytest.mark.parametrize("training_batches", [1, 40])
def test_the_promise_holds_on_new_rows_even_from_a_sample_that_lacks_most_ids(form, training_batches):
    torch.manual_seed(0)
    model = Sum(20_000, 30)
    ids = torch.stack([(20_000 * torch.rand(200_000) ** 2).long(), torch.randint(30, (200_000,))], 1)
    batches = labelled(model, ids)
    held_out = {"valid": batches[40:50], "test": batches[50:]}
    record = effselect.compress_model(model, by_ids, train=batches[:training_batches], form=form, **held_out).record
    assert 0.0002 < record["test_auc_drop"]["value"] < 0.001 + record["test_auc_drop"]["error"]
    assert record["bytes"]["full"]["table"] > 25 * record["bytes"]["selected"]["lookup"]


@pytest.mark.parametrize("times", [10, 60, 1000])
def test_a_size_is_nearly_filled_and_never_passed(times):
    torch.manual_seed(0)
    model = Sum(20_000, 30)
    batches = labelled(model, torch.stack([torch.randint(size, (8000,)) for size in (20_000, 30)], 1))
    sizes = effselect.compress_model(model, by_ids, train=batches[:2], valid=batches[2:], size=f"{times}x").record[
        "bytes"
    ]
    assert 0.3 < times * sizes["selected"]["lookup"] / sizes["full"]["table"] <= 1


def overfitted(rows):
    """Half of each vector of the first table is noise that the labels know nothing of."""
    torch.manual_seed(0)
    model = Sum(5000, 30)
    batches = labelled(model, torch.stack([torch.randint(size, (rows,)) for size in (5000, 30)], 1))
    model.tables[0].weight.data += torch.randn(5000, 8)
    return model, batches


def test_labels_shrink_an_overfitted_table_and_the_gain_is_spent_on_bytes():
    model, batches = overfitted(160_000)
    given = {"train": batches[:10], "test": batches[30:]}
    with_labels = effselect.compress_model(model, by_ids, valid=batches[10:30], **given).record
    without = effselect.compress_model(model, by_ids, valid=[(ids, None) for ids, _ in batches[10:30]], **given).record
    assert with_labels["gate"]["judged_rows"] == 20_000
    assert with_labels["bytes"]["selected"]["lookup"] < 0.6 * without["bytes"]["selected"]["lookup"]
    assert with_labels["test_auc_drop"]["value"] < 0.001 + with_labels["test_auc_drop"]["error"]


def test_a_model_that_is_right_but_for_its_calibration_is_not_rescaled():
    torch.manual_seed(0)
    model = Sum(5000, 30)
    batches = labelled(model, torch.stack([torch.randint(size, (40_000,)) for size in (5000, 30)], 1))
    learner = learner_of(model, batches, lambda model, batch: (0.8 * model(batch[0]) + 0.3, batch[1]))
    survey = Survey.of(learner, batches[:10], batches[10:], learner.ids.is_padding, np.ones(1))
    assert survey.rescaled(learner, batches[10:]).improved is None


@pytest.mark.parametrize("batch_rows", [2000, 40_000])
def test_held_out_rows_of_a_few_users_do_not_starve_the_others(batch_rows):
    torch.manual_seed(0)
    model = Sum(5000, 30)
    users = torch.cat([torch.randint(5000, (120_000,)), torch.randint(250, (40_000,))])
    batches = labelled(model, torch.stack([users, torch.randint(30, users.shape)], 1))
    valid = list(zip(*(torch.cat(parts).split(batch_rows) for parts in zip(*batches[60:], strict=True)), strict=True))
    record = effselect.compress_model(model, by_ids, train=batches[:10], valid=valid, test=batches[10:60]).record
    assert record["test_auc_drop"]["value"] < 0.001 + record["test_auc_drop"]["error"]


def test_unknown_values_of_earlier_days_earn_check_bits_where_held_out_rows_hold_none():
    torch.manual_seed(0)
    model = Sum(500, 30)
    batches = labelled(model, torch.stack([torch.randint(size, (20_000,)) for size in (500, 30)], 1))
    learner, chances = learner_of(model, batches, by_ids), []
    for shares in (None, np.array([0.3, 0])):
        survey = Survey.of(learner, batches[:-1], batches[-1:], learner.ids.is_padding, np.ones(1), shares)
        planner = Planner.of(survey, axis_codes)
        chances.append(
            np.exp2(-1.0 * planner.plan(planner.price_for(1e-3)).vocabularies[0].codebook.prefix_bits[1:]).sum()
        )
    assert chances[1] < 0.05 < 0.5 < chances[0]
