"""The path that a GPU takes, run here on the processor, on the meta device, and on CUDA where there is one."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from planted import CPU, clicks, from_codes, main_effects, mixed, quick_trainer, whole

from effselect.models.backbones import BACKBONES
from effselect.reading.options import DataOptions
from effselect.reading.read import read
from effselect.training import feeds
from effselect.training.dense_adam import DenseAdam
from effselect.training.device import Device
from effselect.training.evaluation import evaluate
from effselect.training.feeds import ResidentFeed, stays_on_device
from effselect.training.hooks import Hooks
from effselect.training.id_dropout import IdDropout
from effselect.training.row_adam import RowAdam
from effselect.training.stepping import Stepper
from effselect.training.workers import Workers

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def stepper_on(device, model, dataset):
    trainer = replace(quick_trainer(model=model, batch_size=500), device=device)
    return Stepper(trainer.build(dataset.layout), dataset, trainer.options, device, Workers(), Hooks(), 1.0, 0)


def test_resident_rows_come_once_an_epoch_with_their_own_labels_and_weights():
    rows = np.arange(500)
    train = from_codes(np.column_stack([rows, rows % 7]), rows % 3 == 0, rows + 1.0).train
    feed = ResidentFeed(train.with_targets(replace(train.targets, offsets=-train.targets.weights)), CPU.place, None)
    steps = [feed.examples(own, None) for own in feed.epoch(64, np.random.default_rng(0))]
    ids = torch.cat([batch.ids for batch, _ in steps]).view(-1, 2).numpy()
    order = ids[:, 0].argsort()
    assert len(steps) == 7
    assert not (order == np.arange(400)).all()
    np.testing.assert_array_equal(ids[order], whole(train).single_ids(2))
    for name, expected in (("values", train.labels), ("weights", train.weights), ("offsets", -train.weights)):
        np.testing.assert_array_equal(torch.cat([getattr(targets, name) for _, targets in steps])[order, 0], expected)


@pytest.mark.parametrize("held", [(True, True, True), (False, True, True), (True, False, True)])
def test_every_feed_gives_the_same_examples_for_a_seed(held):
    dataset, _ = main_effects(300, (6, 40))
    (shard,) = dataset.train.shards
    train = replace(dataset.train, shards=tuple(replace(shard, is_held=is_held) for is_held in held))
    rows, epochs = train.with_targets(replace(train.targets, values=np.arange(len(train))[:, None])), []
    for kind in (feeds.GatheringFeed, feeds.BufferedFeed, ResidentFeed):
        feed, order, noise = (
            kind(rows, CPU.place, IdDropout(dataset, 5)),
            np.random.default_rng(0),
            np.random.default_rng(1),
        )
        examples = (feed.examples(step, noise) for step in feed.epoch(63, order) if len(step))
        epochs.append([(batch.ids.tolist(), targets.values.tolist()) for batch, targets in examples])
    assert epochs[0] == epochs[1] == epochs[2]
    ids = np.concatenate([ids for ids, _ in epochs[0]])
    assert len(ids) == 2 * len(shard) * sum(held)
    assert 0.1 < np.isin(ids, dataset.layout.starts).mean() < 0.6


def test_a_model_does_not_depend_on_whether_its_rows_fit_on_the_device(monkeypatch):
    dataset, trainer = main_effects(1000)[0], quick_trainer(epochs=2, id_dropout=5)
    streamed = trainer.fit(dataset).model.state_dict()
    monkeypatch.setattr(feeds, "stays_on_device", lambda *_: True)
    torch.testing.assert_close(trainer.fit(dataset).model.state_dict(), streamed, rtol=0, atol=0)


def test_a_model_learns_from_resident_rows_with_the_tensor_optimiser(monkeypatch):
    dataset, trainer = main_effects()[0], quick_trainer(epochs=6)
    usual = evaluate(trainer.fit(dataset).model, dataset.test, CPU).only.auc()
    monkeypatch.setattr(feeds, "stays_on_device", lambda *_: True)
    monkeypatch.setattr(RowAdam, "uses_compiled_loops", lambda _: False)
    assert evaluate(trainer.fit(dataset).model, dataset.test, CPU).only.auc() == pytest.approx(usual, abs=0.01)


@pytest.mark.parametrize("model", BACKBONES)
def test_a_step_reads_nothing_back_from_the_device(model, monkeypatch):
    """A meta tensor has no content, so anything that would wait for a value fails."""
    monkeypatch.setattr(feeds, "stays_on_device", lambda *_: True)
    import_module("torch._dynamo")  # the meta device does so later, which the patches below would break
    # The meta device has no autocast or fused Adam.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    monkeypatch.setattr(DenseAdam, "step", lambda *_: None)
    assert sum(stepper_on(Device(torch.device("meta"), False), model, main_effects(1000)[0]).epoch()) == 800


def test_rows_stay_on_a_gpu_only_where_they_fit(monkeypatch):
    gpu, free = torch.device("cuda"), [10**9]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free[0], 10**10))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    assert stays_on_device(main_effects()[0].train, gpu)
    assert not stays_on_device(mixed().train, gpu)
    free[0] = 100_000
    assert not stays_on_device(main_effects()[0].train, gpu)


@needs_cuda
@pytest.mark.parametrize("model", BACKBONES)
def test_a_step_on_cuda_does_not_synchronise(model):
    stepper = stepper_on(Device.choose("cuda"), model, main_effects()[0])
    assert sum(stepper.epoch()) == 4800
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert sum(stepper.epoch()) == 4800
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("size", [1, 64, 1000])
def test_buffered_steps_equal_steps_that_gather_their_own_rows(size, monkeypatch):
    monkeypatch.setattr(feeds, "BUFFERED_CELLS", 500)
    monkeypatch.setattr("effselect.dataset.split.MAPPED_CELLS", 150)
    train = read(clicks(1000), DataOptions(label="click")).train
    train = train.joined(train).subset(np.arange(0, 1600, 3))
    steps = []
    for kind in (feeds.BufferedFeed, feeds.GatheringFeed):
        feed = kind(train, CPU.place, None)
        examples = (feed.examples(rows, None) for rows in feed.epoch(size, np.random.default_rng(0)))
        steps.append([(batch.ids.tolist(), targets.values.tolist()) for batch, targets in examples])
    assert steps[0] == steps[1]
