from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import CPU, from_codes, main_effects, mixed, quick_trainer, whole

from effselect import DivergedError, InputError
from effselect.checkpoints import Checkpoints
from effselect.dataset.task import sigmoid
from effselect.models.backbones import BACKBONES
from effselect.models.click_model import ClickModel
from effselect.training import device as device_module
from effselect.training import stepping
from effselect.training.device import Device
from effselect.training.evaluation import evaluate
from effselect.training.gradients import total
from effselect.training.hooks import Hooks, Schedule, ValidationSteps
from effselect.training.id_dropout import IdDropout
from effselect.training.options import PROFILES

PLACES = [("cpu", "fp32"), ("cpu", "bf16")] + [("cuda", "auto")] * torch.cuda.is_available()


@pytest.mark.parametrize("place", PLACES, ids="-".join)
@pytest.mark.parametrize("model", BACKBONES)
def test_every_backbone_learns(model, place):
    dataset, _ = main_effects()
    trainer = replace(quick_trainer(model=model, epochs=6), device=Device.choose(*place))
    assert evaluate(trainer.fit(dataset).model, dataset.test, trainer.device).only.auc() > 0.68


def test_early_stopping_restores_the_best_weights():
    dataset, _ = main_effects(3000, (10, 600), (1.0, 0.0))
    trained = quick_trainer(weight_decay=0, id_dropout=0, epochs=100).fit(dataset)
    history = trained.history
    assert history.best.epoch < history.checks[-1].epoch < 100
    assert evaluate(trained.model, dataset.valid, CPU).only.loss() == pytest.approx(history.best.logloss)


def test_a_step_in_passes_has_the_gradients_of_plain_autograd(monkeypatch):
    dataset, seen = mixed(rows=1200), []
    monkeypatch.setattr(device_module, "CPU_MICRO_BATCH_ROWS", {"bf16": 300, "fp32": 300})
    monkeypatch.setattr(IdDropout, "apply", lambda *_: None)
    monkeypatch.setattr(stepping, "total", lambda parts, *others: seen.extend(parts) or total(parts, *others))
    trainer = quick_trainer(batch_size=1200, epochs=1)
    trainer.fit(dataset)

    model, batch = ClickModel(dataset.layout, trainer.model), whole(dataset.train)
    table, weights = model.table.requires_grad_(), torch.tensor(dataset.train.weights)
    pooling = torch.zeros(len(batch) * 3, len(table))
    pooling.index_put_((torch.tensor(batch.cells), torch.tensor(batch.ids)), torch.tensor(batch.shares), True)
    logits, labels = model.backbone((pooling @ table).view(len(batch), 3, -1))[:, 0], torch.tensor(dataset.train.labels)
    torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.float(), weights / weights.mean()).backward()

    assert len(seen) >= 4
    rows = sum(torch.zeros_like(table).index_add(0, torch.tensor(ids), values) for _, [(ids, values)] in seen)
    torch.testing.assert_close(rows, table.grad)
    for number, parameter in enumerate(model.parameters()):
        torch.testing.assert_close(sum(part.weights[number] for part in seen), parameter.grad)


def test_the_oov_row_is_trained_though_no_value_falls_into_it():
    dataset, _ = main_effects()
    trainer = quick_trainer(epochs=2, weight_decay=0)
    assert dataset.occurrences[0] == 0
    assert not torch.allclose(trainer.fit(dataset).model.table[0], ClickModel(dataset.layout, trainer.model).table[0])


def test_id_dropout_follows_the_count():
    dataset = from_codes(np.repeat([0, 1, 2], [5, 20, 1225])[:, None], np.arange(1250) % 2)
    ids = np.repeat([1, 2, 3], 50_000).astype(np.int32)
    IdDropout(dataset, 5).apply(ids, np.random.default_rng(0))
    np.testing.assert_allclose((ids.reshape(3, -1) == 0).mean(1), [0.5, 0.2, 0.01], atol=0.005)


def test_weights_undo_downsampling():
    labels = np.arange(8000) % 2
    dataset = from_codes(np.zeros((8000, 1), int), labels, np.where(labels, 1, 4))
    logits = evaluate(quick_trainer(epochs=6).fit(dataset).model, dataset.test, CPU).outputs
    assert sigmoid(logits).mean() == pytest.approx(0.2, abs=0.02)


def test_hooks_add_a_penalty_and_see_each_step():
    dataset, _ = main_effects()
    trainer, steps = quick_trainer(epochs=3, batch_size=480), []
    model = ClickModel(dataset.layout, trainer.model)
    bias = model.backbone.deep[0].bias
    before = bias.detach().clone()
    hooks = Hooks(penalty=lambda moment: steps.append(moment.step) or 100 * bias.sum())
    trainer.fit(dataset, start=model, hooks=hooks, schedule=Schedule(early_stopping=False))
    assert steps == list(range(30))
    assert (bias < before - 0.02).all()


def test_a_training_goes_on_from_its_last_epoch_to_the_same_weights(tmp_path):
    dataset, _ = main_effects()
    trainer, steps = replace(quick_trainer(epochs=4, batch_size=480), checkpoints=Checkpoints(tmp_path)), []

    def watch(moment):
        steps.append(moment.step)
        if steps == list(range(26)):
            raise KeyboardInterrupt
        return torch.zeros((), requires_grad=True)

    with pytest.raises(KeyboardInterrupt):
        trainer.fit(dataset, hooks=Hooks(penalty=watch))
    resumed = trainer.fit(dataset, hooks=Hooks(penalty=watch))
    undisturbed = replace(trainer, checkpoints=Checkpoints(None)).fit(dataset)
    assert steps[26:] == list(range(20, 40))
    assert resumed.history.checks == undisturbed.history.checks
    torch.testing.assert_close(resumed.model.state_dict(), undisturbed.model.state_dict(), atol=0, rtol=0)


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(DivergedError, match="--learning-rate"):
        quick_trainer(learning_rate=1e20).fit(main_effects()[0])


def test_training_gives_the_threads_back():
    before = torch.get_num_threads()
    quick_trainer(epochs=1).fit(main_effects()[0])
    assert torch.get_num_threads() == before


def test_cuda_is_chosen_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert Device.choose() == Device(torch.device("cuda"), bf16=False)


@pytest.mark.parametrize(("capabilities", "bf16"), [({"avx512_f": True}, False), ({"amx_bf16": True}, True)])
def test_bf16_is_never_emulated_by_default(monkeypatch, capabilities, bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Device.choose("cpu").bf16 is bf16


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99"])
def test_an_absent_device_is_refused(name):
    with pytest.raises(InputError, match="--device"):
        Device.choose(name)


def test_weights_that_step_on_validation_rows_see_no_others():
    dataset = from_codes(np.zeros((5000, 1), int), (np.arange(5000) % 10 == 0) ^ (np.arange(5000) >= 4000))
    trainer = quick_trainer(epochs=1)
    model = trainer.build(dataset.layout)
    bias = model.backbone.deep[-1].bias
    before = bias.item()
    trainer.fit_for(1, dataset, "model", model, Hooks(validation_steps=ValidationSteps([bias], 0.05)))
    assert bias.item() > before + 0.3


def test_the_papers_profile_is_plain_adam_from_xaviers_start():
    dataset, _ = main_effects(2000)
    trainer = quick_trainer(**PROFILES["paper"].defaults | {"profile": "paper", "epochs": 3})
    plain, batch = trainer.build(dataset.layout), whole(dataset.train)
    assert plain.table.std() == pytest.approx((2 / (21 + 8)) ** 0.5, rel=0.15)
    table, labels = plain.table.requires_grad_(), torch.tensor(dataset.train.labels).float()
    adam = torch.optim.Adam([table, *plain.parameters()], 1e-3)
    for _ in range(3):
        adam.zero_grad()
        logits = plain.backbone(table[batch.ids].view(len(batch), 2, -1))[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        adam.step()
    trained = trainer.fit(dataset)
    assert [check.epoch for check in trained.history.checks] == [1, 2, 3]
    for own, expected in zip(trained.model.state_dict().values(), plain.state_dict().values(), strict=True):
        assert (own - expected).abs().mean() < 2e-5  # of 3e-3 moved; SparseAdam places its epsilon differently
