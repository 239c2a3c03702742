import pytest
from planted import QUICK, clicks
from polars.testing import assert_frame_equal

import effselect
from effselect import InputError


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "logs [new]").mkdir()
    clicks(1500).write_csv(folder / "day-1.csv")
    return folder


@pytest.mark.parametrize("data", ["day-1.csv", "day-*.csv"])
@pytest.mark.parametrize(
    ("job", "options"),
    [
        (effselect.select, {"keep": 0.1, "ignore": "site"}),
        (effselect.compare, {"methods": "random", "keep": 9, "seeds": 1}),
    ],
)
def test_a_run_writes_the_file_that_repeats_it(job, options, data, folder, monkeypatch):
    monkeypatch.chdir(folder)
    first = job(data, out="first", seed=3, **QUICK, **options)
    monkeypatch.chdir(folder.parent)
    second = job(config=first.path / "effselect.toml", out="second")
    assert second.path == folder.parent / "second"
    for key in ("settings", "fingerprint", "summary"):
        assert second.record[key] == first.record[key]


def test_paths_are_relative_to_the_file_and_given_options_win(folder):
    text = 'data = "day-1.csv"\nout = "run"\nlabel = "click"\nkeep = "10%"\nmin-count = 3\nno-retrain = true\n'
    (folder / "job.toml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    run = effselect.select(config=folder / "job.toml", keep=7)
    direct = effselect.select(folder / "day-1.csv", label="click", keep=7, min_count=3, retrain=False)
    assert run.path == folder / "run"
    assert_frame_equal(run.vocabulary, direct.vocabulary)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lable = 'click'", "job.toml: There is no option 'lable'. Did you mean 'label'"),
        ("[training]\nepochs = 3", "no option 'training'"),
        ("methods = ['gain']", "no option 'methods'"),
        ("epochs = 'many'", "--epochs takes a whole number"),
        ("refit = 'false'", "--refit takes true or false"),
        ("data = 3", "data takes paths"),
        ("min-count = 1\nmin_count = 2", "given twice"),
        ("keep = 10%", "not TOML.*line 1"),
    ],
)
def test_bad_files_are_refused(text, message, folder):
    (folder / "job.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        effselect.select(config=folder / "job.toml")


def test_another_profile_replaces_the_whole_recipe_of_a_stored_run(tmp_path):
    run = effselect.select(clicks(500), keep=5, method="frequency", retrain=False, **QUICK)
    again = effselect.select(clicks(500), config=run.path / "effselect.toml", profile="paper", out=tmp_path / "run")
    assert [again.record["settings"][name] for name in ("id_dropout", "batch_size", "epochs")] == [0, 10_000, 3]
