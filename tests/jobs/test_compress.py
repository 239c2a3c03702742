import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK, TARGETS, clicks, outcomes, with_history
from sklearn.metrics import log_loss, roc_auc_score

import effselect
from effselect import GateError, InputError
from effselect.compression import search
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.jobs import compress_job as job
from effselect.lookup.codebooks import RowCodebook
from effselect.lookup.keys import value_keys
from effselect.models.backbones import BACKBONES
from effselect.training.dense_adam import DenseAdam

LOOSE = QUICK | {"max_auc_drop": 0.05}
LISTS = {"shared": "item+history"}
ROWS = with_history(clicks()).with_columns(site=pl.when(pl.row_index() % 9 > 0).then("site"))
# Half of these rows' items and all of their noise are unseen, and some get a code by chance.
LATER = with_history(GENERATOR.frame(1500, day=1)).with_columns(
    item=pl.when(pl.row_index() % 2 == 0).then("item").otherwise(pl.format("new {}", pl.row_index())),
    noise=pl.format("é{}", pl.row_index()),
)


@pytest.fixture(scope="module", params=["codes", "rows"])
def run(request):
    return effselect.compress(ROWS, test=LATER, form=request.param, size="4x", **LISTS, **QUICK)


def assert_predicts_its_metrics(run, rows):
    predicted, stored = run.predict(rows), run.metrics["selected"]["test"]
    assert roc_auc_score(rows["click"], predicted) == pytest.approx(stored["auc"], abs=1e-5)
    assert log_loss(rows["click"], predicted) == pytest.approx(stored["logloss"], abs=1e-6)


def test_the_recorded_figures_are_those_of_the_stored_model(run):
    assert_predicts_its_metrics(effselect.load(run.path), LATER)
    record = run.record
    assert (record["format"], record["form"]) == (2, record["settings"]["form"])
    size = (run.path / "lookup.safetensors").stat().st_size
    assert record["bytes"]["selected"]["lookup"] == record["gate"]["bytes"] == size
    assert sum(table["bytes_selected"] for table in record["tables"]) == size
    assert record["bytes"]["full"]["table"] == (record["values"]["candidates"] + 3) * 8 * 4
    assert record["values"]["kept"] == len(run.vocabulary) == sum(table["coded"] for table in record["tables"])
    assert "smaller than the full model's" in record["summary"]


def test_the_gate_sees_the_chance_hits_that_predict_has(monkeypatch):
    judged = []

    def with_one_check_bit(problem, options, pack):
        outcome = search.compressed(problem, options, pack)
        plan = with_short_prefixes(outcome.plan)
        judged.append((packed := pack(plan)).predict(problem.judging).outputs[:, 0])
        return search.Outcome(packed, plan, outcome.verdict, outcome.trials)

    monkeypatch.setattr(job, "compressed", with_one_check_bit)
    run = effselect.compress(ROWS, valid=LATER[:700], test=LATER[700:], size="2x", form="rows", **QUICK)
    assert (run.encode(LATER)["item"].gather_every(2, 1) > 0).mean() > 0.2
    assert_predicts_its_metrics(run, LATER[700:])
    predicted = run.predict(LATER[:700])
    assert np.abs(np.log(predicted / (1 - predicted)) - judged[0][:, None]).min(1).max() < 1e-5


def with_short_prefixes(plan):
    """Each vocabulary keeps its rows in one tier, which half of all unknown values hit."""
    vocabularies = []
    for coded in plan.vocabularies:
        book, rows = coded.codebook, coded.codebook.row_numbers(coded.tiers, coded.numbers)
        widths = np.uint8([[0], [(len(book.rows) - 1).bit_length()]])
        book = RowCodebook(np.uint8([1, 1]), widths, book.rows)
        numbers = np.maximum(rows - 1, 0)[:, None].astype(np.int32)
        vocabularies.append(CodedVocabulary(book, coded.ids, (rows > 0).astype(np.uint8), numbers))
    return Plan(vocabularies)


def test_the_full_model_is_that_of_select(run):
    selected = effselect.select(ROWS, test=LATER, keep="100%", method="frequency", **LISTS, **LOOSE)
    assert run.metrics["full"]["test"]["logloss"] == pytest.approx(selected.metrics["full"]["test"]["logloss"])
    changes = effselect.diff(selected, run)["change"]
    assert (changes == "left").sum() == len(selected.vocabulary) - len(run.vocabulary)
    assert "entered" not in changes


def test_one_row_predicts_as_among_others(run):
    np.testing.assert_allclose([run.predict(row)[0] for row in LATER[:5].to_dicts()], run.predict(LATER)[:5], atol=1e-6)


def test_encode_agrees_with_the_vocabulary_or_names_the_form(run, tmp_path):
    if run.lookup.form == "codes":
        for refused in (lambda: run.encode(LATER), lambda: run.write_encoded(LATER, tmp_path / "rows.csv")):
            with pytest.raises(InputError, match="--form rows"):
                refused()
        assert not list(tmp_path.iterdir())
        return
    rows = {(field, value): row for field, value, row, _ in run.vocabulary.rows()}
    encoded = run.encode(ROWS)
    for field in ("item", "site"):
        assert encoded[field].to_list() == [rows.get((field, value), 0) for value in ROWS[field]]
    items = run.vocabulary.filter(field="item")
    assert run.lookup.rows(0, value_keys(items["value"].fill_null(""))).tolist() == items["row"].to_list()


def test_diff_shows_changed_bits(run):
    other = effselect.compress(ROWS, test=LATER, form="rows", size="3x", **LISTS, **QUICK)
    assert set(effselect.diff(run, run)["change"]) == {"stayed"}
    both = effselect.diff(run, other).drop_nulls(["bits_before", "bits_after"])
    assert set(both.filter(pl.col("bits_before") != pl.col("bits_after"))["change"]) <= {"moved"}
    assert len(both) > 0


def test_nothing_trains_anew_on_it(run, tmp_path):
    for refused in (
        lambda: effselect.select(LATER, previous=run),
        lambda: effselect.interactions(ROWS, vocabulary=run),
        lambda: effselect.export(run, ROWS, to="fuxictr", out=tmp_path / "out"),
    ):
        with pytest.raises(InputError, match=r"written by compress.*would leak.*run of select"):
            refused()
    with pytest.raises(InputError, match="second loss"):
        effselect.compress(ROWS, base=run)


def test_where_nothing_smaller_holds_the_full_model_is_kept_exactly(nothing_smaller_holds):
    run = effselect.compress(ROWS, test=LATER, **LISTS, **QUICK)
    assert run.metrics["selected"] == run.metrics["full"]
    assert_predicts_its_metrics(run, LATER)
    assert (run.record["is_compressed"], run.record["form"]) == (False, "rows")
    assert len(run.vocabulary.unique(["field", "row"])) == run.record["values"]["candidates"]
    assert "kept exactly" in run.record["summary"]


def test_a_size_fails_only_with_a_limit(tmp_path):
    with pytest.raises(GateError, match="misses the gate") as refusal:
        effselect.compress(ROWS, size="8x", max_auc_drop=1e-9, out=tmp_path / "run", **QUICK)
    assert not refusal.value.figures["gate"]["passed"]
    assert not list(tmp_path.iterdir())
    assert "confidence" in effselect.compress(ROWS, size="8x", **QUICK).report.read_text(encoding="utf-8")


def test_several_targets_with_weights():
    rows = outcomes(5000).with_columns(weight=1 + pl.row_index() % 3)
    run = effselect.compress(rows[:4000], test=rows[4000:], weight="weight", max_auc_drop=0.1, **TARGETS)
    predicted, test, heads = run.predict(rows[4000:]), rows[4000:], run.metrics["selected"]["test"]["heads"]
    auc = roc_auc_score(test["click"], predicted[:, 0], sample_weight=test["weight"])
    assert auc == pytest.approx(heads["click"]["auc"], abs=1e-5)
    errors = (predicted[:, 2] - test["seconds"].to_numpy()) ** 2
    assert np.average(errors, weights=test["weight"]) == pytest.approx(heads["seconds"]["mse"], rel=1e-5)
    assert list(run.record["gate"]["heads"]) == run.targets == ["click", "bought", "seconds"]


@pytest.mark.parametrize("model", sorted(BACKBONES.keys() - {"dcn"}))
def test_every_backbone(model):
    run = effselect.compress(clicks(2000), test=LATER, model=model, size="2x", **QUICK | {"epochs": 1})
    assert_predicts_its_metrics(run, LATER)


def test_an_interrupted_job_trains_no_more_and_its_file_repeats_it(tmp_path, monkeypatch):
    clicks(2000).write_csv(data := tmp_path / "clicks.csv")

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(job, "compressed", interrupted)
        effselect.compress(data, out=tmp_path / "run", **LOOSE)

    def compressed(*arguments):
        monkeypatch.undo()
        return search.compressed(*arguments)

    monkeypatch.setattr(DenseAdam, "step", interrupted)
    monkeypatch.setattr(job, "compressed", compressed)
    run = effselect.compress(data, out=tmp_path / "run", **LOOSE)
    again = effselect.compress(config=run.path / "effselect.toml", out=tmp_path / "again")
    assert again.record["files"] == run.record["files"]
    with pytest.raises(InputError, match="--overwrite"):
        effselect.compress(data, out=run.path, form="rows", **LOOSE)
    assert effselect.compress(data, out=run.path, form="rows", size="2x", overwrite=True, **QUICK).lookup.form == "rows"
