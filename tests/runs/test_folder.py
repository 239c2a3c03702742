"""Damaged runs, and folders that must not be replaced."""

import json
import shutil
import sys

import pytest
from planted import QUICK, clicks

import effselect
from effselect import InputError
from effselect.runs import workspace
from effselect.runs.workspace import claim

ROWS = clicks(1500)
CHECKED = ["run.json", "schema.json", "vocabulary.parquet", "scores.parquet", "model.safetensors", "evidence.parquet"]


def select(out, keep=10, data=ROWS, **options):
    return effselect.select(data, keep=keep, method="frequency", out=out, **QUICK | options)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def two_runs():
    return select(None), select(None, 20, ignore="site")


@pytest.fixture
def out(two_runs, tmp_path):
    two_runs[0].save(tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("name", CHECKED)
@pytest.mark.parametrize("harm", ["removed", "cut off", "flipped"])
def test_a_damaged_file_is_refused_by_name(out, name, harm):
    content = bytearray((out / name).read_bytes())
    (out / name).unlink()
    if harm != "removed":
        content[-20] ^= 1
        (out / name).write_bytes(content[: len(content) // 2] if harm == "cut off" else content)
    with pytest.raises(InputError, match=name):
        effselect.load(out)
    assert select(out, overwrite=True).record["values"]["kept"] == 10


@pytest.mark.parametrize("name", CHECKED[1:])
def test_a_file_of_another_run_is_refused_by_name(out, two_runs, name):
    shutil.copy(two_runs[1].path / name, out)
    with pytest.raises(InputError, match=f"{name} is damaged or comes from another run"):
        effselect.load(out)


def test_a_newer_format_is_neither_read_nor_replaced(out):
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_text()) | {"format": 3}))
    for use in (effselect.load, lambda out: select(out, overwrite=True)):
        with pytest.raises(InputError, match=r"format 3.*Upgrade"):
            use(out)


def test_the_same_job_finds_its_run_and_another_needs_overwrite(out):
    before = contents(out)
    select(out)
    for other in ({"keep": 11}, {"data": ROWS[1:]}):
        with pytest.raises(InputError, match="--overwrite"):
            select(out, **other)
    assert contents(out) == before
    assert [path.name for path in out.parent.iterdir()] == ["run"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_overwrite_replaces_a_run_and_a_loaded_one_lives_on(out, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(workspace, "exchange", lambda *_: False)
    old, expected = effselect.load(out), effselect.load(out).predict(ROWS)
    select(out, 11, overwrite=True)
    assert len(effselect.load(out).vocabulary) == 11
    assert (old.predict(ROWS) == expected).all()
    assert [path.name for path in out.parent.iterdir()] == ["run"]


def test_a_replacement_stopped_between_its_renames_is_undone(out):
    before = contents(out)
    (out.parent / ".run.effselect").mkdir()
    out.rename(out.parent / ".run.effselect" / "previous")
    with pytest.raises(InputError, match="--overwrite"):
        select(out, 11)
    assert contents(out) == before


@pytest.mark.parametrize(
    "files", [{"notes.txt": "mine"}, {"run.json": '{"format": 1}'}, {"results.csv": "a"}, {".git": ""}]
)
def test_a_folder_that_is_not_a_run_is_never_overwritten(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="is not a run"):
        select(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: text.encode() for name, text in files.items()}


def test_users_files_inside_a_run_are_not_deleted(out):
    ROWS.write_csv(out / "rows.csv")
    with pytest.raises(InputError, match=r"Move rows\.csv away"):
        select(out, 11, overwrite=True)
    with pytest.raises(InputError, match="holds the input"):
        select(out, data=out / "rows.csv", overwrite=True)


def test_a_second_job_at_one_folder_is_refused(tmp_path):
    with claim(tmp_path / "run", "select", {}, [], overwrite=False) as first:
        with pytest.raises(InputError, match="Another job"):
            select(tmp_path / "run")
        assert first.folder.exists()
    assert select(tmp_path / "run").path.exists()


def test_all_files_get_the_usual_permissions(out):
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1


def test_a_run_inside_the_datas_folder_is_not_taken_for_data(tmp_path):
    ROWS.write_csv(tmp_path / "~day.csv")
    first, second = (select(tmp_path / "run", data=tmp_path) for _ in range(2))
    assert first.record == second.record


def test_a_refused_command_leaves_an_interrupted_jobs_stages_and_times(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("effselect.jobs.run_metrics.field_usage", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            select(tmp_path / "run")
    stages = tmp_path / ".run.effselect" / "stages"
    before = contents(stages)
    with pytest.raises(InputError, match="names no field"):
        select(tmp_path / "run", always_keep="nope")
    assert contents(stages) == before
    assert select(tmp_path / "run").record["seconds"]["retrain"] > json.loads(before["seconds.json"])["retrain"]
