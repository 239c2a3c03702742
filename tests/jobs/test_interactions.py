import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from planted import QUICK, clicks, command, with_history
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import effselect
from effselect import InputError
from effselect.reading.generated import ClickGenerator, GeneratedField, Interaction
from effselect.training.state import TrainingState
from effselect.training.trainer import Trainer

WEAK = [Interaction(tuple(pair), 0.4) for pair in ("ef", "eg", "fg")]
GENERATOR = ClickGenerator(
    tuple(GeneratedField(name, 12, 0.0, effect=0.2) for name in "abcdefgh"),
    (Interaction(("a", "b"), 1.2), Interaction(("c", "d"), 1.2), Interaction(("e", "f", "g"), 1.2), *WEAK),
    intercept=0.0,
)
ROWS = GENERATOR.frame(20_000)
BRIEF = QUICK | {"baselines": "none", "top": 1, "search_epochs": 1}


@pytest.fixture(scope="module")
def run():
    return effselect.interactions(ROWS, label="click", hidden=[16], baselines="dcn", epochs=12)


def test_planted_interactions_rank_first_and_pay(run):
    pairs, triples = (run.interactions.filter(order=order) for order in (2, 3))
    assert sorted(pairs["fields"][:2].to_list()) == [["a", "b"], ["c", "d"]]
    assert triples["fields"][0].to_list() == ["e", "f", "g"]
    assert pairs["kept"][:2].all()
    assert triples["kept"][0]
    none = run.record["interactions"]["trials"][0]
    assert list(none["counts"]) == [0, 0]
    assert run.metrics["selected"]["valid"]["auc"] > none["auc"] + 0.1


def test_the_table_lists_each_order_best_first(run):
    assert run.interactions.columns[:5] == ["order", "fields", "weight", "score", "kept"]
    for order, count in ((1, 8), (2, 28), (3, 56)):
        own = run.interactions.filter(order=order)
        assert len(own) == count
        assert own["score"].is_sorted(descending=True)
        assert own["kept"].sum() == run.record["interactions"]["kept"][str(order)]


def test_the_stored_run_predicts_new_rows(run, tmp_path):
    run.save(tmp_path / "run")
    new = GENERATOR.frame(5000, day=1)
    auc = roc_auc_score(new["click"], effselect.load(tmp_path / "run").predict(new))
    assert auc == pytest.approx(run.metrics["selected"]["test"]["auc"], abs=0.03)
    assert run.metrics["full"]["test"]["auc"] == run.record["models"][1]["auc"]


def test_nothing_is_kept_where_nothing_interacts():
    run = effselect.interactions(clicks(6000), **BRIEF | {"top": None, "epochs": 12, "search_epochs": 4})
    assert run.record["interactions"]["kept"] == {"1": 3, "2": 0, "3": 0}
    assert run.predictor.model.table.shape[1] == 1


@pytest.mark.parametrize(
    "options",
    [{"output": "hybrid", "order": 4}, {"output": "mlp", "top": "2,0"}, {"top": 0}, {"keep_orders": 2, "rank": 1}],
)
def test_it_exports_to_onnx(options, tmp_path):
    rows = with_history(clicks(1500))
    run = effselect.interactions(rows, shared="item+history", **BRIEF | options)
    effselect.export(run, rows, to="onnx", int8=True, out=tmp_path / "onnx")
    encoded = run.encode(rows[5])
    inputs = {"rows": encoded.drop("history").to_numpy(), "list_0": np.array(encoded["history"].to_list())}
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    found = session.run(None, {name: own.astype(np.int64) for name, own in inputs.items()})[0]
    np.testing.assert_allclose(found, run.predict(rows[5]), atol=0.01)


@pytest.mark.parametrize(("search", "stages"), [("progressive", [[1], [2], [2], [3]]), ("one-step", [[1, 2, 3]])])
def test_a_stage_changes_the_factors_of_its_own_orders_only(search, stages, monkeypatch):
    changed, fit_for = [], Trainer.fit_for

    def watched(trainer, epochs, dataset, name, model, hooks):
        before = [own.clone() for own in model.backbone.factors]
        trained = fit_for(trainer, epochs, dataset, name, model, hooks)
        changed.append([n + 1 for n, own in enumerate(model.backbone.factors) if not torch.equal(own, before[n])])
        return trained

    monkeypatch.setattr(Trainer, "fit_for", watched)
    effselect.interactions(ROWS[:3000], search=search, **BRIEF)
    assert changed == stages


def test_test_labels_decide_nothing():
    given = BRIEF | {"valid": ROWS[3000:4000], "top": None, "order": 2}
    tests = (ROWS[4000:5000], ROWS[4000:5000].with_columns(click=1 - pl.col("click")))
    first, second = (effselect.interactions(ROWS[:3000], test=test, **given) for test in tests)
    assert_frame_equal(first.interactions, second.interactions)
    np.testing.assert_array_equal(first.predict(ROWS[:50]), second.predict(ROWS[:50]))


@pytest.mark.parametrize("saves", [2, 4, 5])
def test_an_interrupted_search_goes_on_to_the_same_run(saves, monkeypatch, tmp_path):
    options, save, calls = BRIEF | {"search_epochs": 2}, TrainingState.save, []

    def interrupting(*arguments):
        save(*arguments)
        calls.append(1)
        if len(calls) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainingState, "save", interrupting)
    with pytest.raises(KeyboardInterrupt):
        effselect.interactions(ROWS[:3000], out=tmp_path / "run", **options)
    resumed = effselect.interactions(ROWS[:3000], out=tmp_path / "run", **options)
    undisturbed = effselect.interactions(ROWS[:3000], **options)
    assert resumed.record["files"] == undisturbed.record["files"]


@pytest.mark.parametrize("method", ["frequency", "frequency-hashing"])
def test_a_pruned_vocabulary_keeps_its_rows_and_its_split(method, tmp_path):
    clicks().write_csv(path := tmp_path / "clicks.csv")
    pruned = effselect.select(path, keep="10%", method=method, seed=3, **QUICK)
    run = effselect.interactions(path, vocabulary=pruned.path, **BRIEF | {"label": None, "seed": 4, "baselines": "dcn"})
    assert_frame_equal(run.encode(path), pruned.encode(path))
    assert run.record["values"] == pruned.record["values"]
    assert run.record["bytes"]["full"] == pruned.record["bytes"]["full"]
    assert run.scores["count"].equals(pruned.scores["count"])
    assert effselect.export(run, to="vocabulary", int8=True, out=tmp_path / "int8").record["int8"][
        "auc"
    ] == pytest.approx(run.metrics["selected"]["test"]["auc"], abs=0.002)


def test_a_vocabulary_brings_its_test_file(tmp_path):
    paths = [tmp_path / name for name in ("train.csv", "test.csv")]
    clicks()[:3000].write_csv(paths[0])
    clicks()[3000:].write_csv(paths[1])
    pruned = effselect.select(paths[0], test=paths[1], keep="10%", retrain=False, **QUICK)
    assert effselect.interactions(paths[0], vocabulary=pruned.path, **BRIEF).record["rows"] == pruned.record["rows"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 5}, "--order is 5"),
        ({"rank": 0}, "--rank is 0"),
        ({"top": "1,2,3"}, "one for each order"),
        ({"top": 0, "keep_orders": "2"}, "leave the model nothing"),
        ({"output": "linaer"}, "Did you mean 'linear'"),
        ({"baselines": "dnc"}, "no model 'dnc'"),
        ({"ignore": ["site", "noise"]}, "one field"),
        ({"ignore": "noise", "keep_orders": 3}, "has 2 fields"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        effselect.interactions(clicks(500), **BRIEF | options)


def test_the_command_runs_and_its_toml_file_repeats_it(tmp_path):
    clicks(1500).drop("noise").write_csv(tmp_path / "clicks.csv")
    brief = ("--label", "click", "--epochs", 1, "--baselines", "none", "--top", 3)
    done = command("interactions", "clicks.csv", *brief, "--out", "run", cwd=tmp_path)
    assert "Kept 1 pair of fields" in done.stdout, done.stderr
    assert "item x site" in done.stdout
    again = effselect.interactions(config=tmp_path / "run" / "effselect.toml", out=tmp_path / "again")
    assert again.record["settings"] == effselect.load(tmp_path / "run").record["settings"]
    assert again.record["files"] == effselect.load(tmp_path / "run").record["files"]


def test_rows_that_chose_the_vocabulary_never_become_test_rows():
    train, valid, test = clicks()[:3000], clicks()[3000:3500], clicks()[3500:]
    pruned = effselect.select(train, valid=valid, test=test, keep="10%", retrain=False, **QUICK)
    options = BRIEF | {"vocabulary": pruned.path, "order": 2}
    for rows in (train, clicks()):
        with pytest.raises(InputError, match="under another split"):
            effselect.interactions(rows, **options)
    assert not effselect.interactions(train, valid=valid, test=test, **options).record["may_overlap"]
    assert "flatter the AUC" in effselect.interactions(train[500:], **options).report.read_text(encoding="utf-8")


def test_a_model_without_the_linear_term_is_never_empty():
    run = effselect.interactions(clicks(1500), **BRIEF | {"top": None, "order": 2, "keep_orders": 2})
    assert run.record["interactions"]["kept"]["2"] > 0
