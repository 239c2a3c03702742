"""What `predict` and `encode` may replace, and the options that they and `export` refuse."""

import shutil

import polars as pl
import pytest
from planted import QUICK, clicks

import effselect
from effselect import InputError

ROWS = clicks(6000)
NEW = ROWS.drop("click")[:50]
FILES = ["logs/day1.csv", "logs/day2.csv", "valid.csv", "test.csv", "day3.csv"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "logs").mkdir()
    for name, rows in zip(FILES, ROWS.iter_slices(1200), strict=True):
        rows.write_csv(folder / name)
    held_out = {name: folder / f"{name}.csv" for name in ("valid", "test")}
    first = effselect.select(folder / "logs", keep=10, method="frequency", **held_out, **QUICK)
    effselect.select(folder / "day3.csv", previous=first, max_auc_drop=0.4, out=folder / "first-place")
    (folder / "first-place").rename(folder / "run")
    (folder / "run" / "effselect.toml").unlink()
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return effselect.load(folder / "run")


@pytest.mark.parametrize("name", FILES)
def test_no_file_of_any_day_is_replaced_under_any_name(run, folder, name, tmp_path, monkeypatch):
    before = (folder / name).read_bytes()
    (tmp_path / "link.csv").symlink_to(folder / name)
    (tmp_path / "hard.csv").hardlink_to(folder / name)
    shutil.copy(folder / name, tmp_path / "moved.csv")
    monkeypatch.chdir(folder / "logs")
    for out in (f"../{name}", *tmp_path.iterdir()):
        for write in (run.write_predictions, run.write_encoded):
            with pytest.raises(InputError, match="never overwritten"):
                write(NEW, out, overwrite=True)
    assert (folder / name).read_bytes() == before


def test_a_run_without_a_list_of_inputs_protects_what_its_toml_names(request, tmp_path):
    shutil.copytree(request.config.rootpath / "tests/formats/1/select", tmp_path / "run")
    rows = shutil.copy(request.config.rootpath / "tests/formats/1/rows.csv", tmp_path)
    day = shutil.copy(rows, tmp_path / "day1.csv")
    (tmp_path / "run" / "effselect.toml").write_text('data = ["../day*.csv"]')
    with pytest.raises(InputError, match="never overwritten"):
        effselect.load(tmp_path / "run").write_predictions(rows, day, overwrite=True)


def test_what_is_being_read_is_neither_replaced_nor_added_to(run, file, tmp_path):
    rows, config = file(NEW.write_csv(), "new/a.csv"), file("", "job.txt")
    for data, out in [(tmp_path / "new/*.csv", rows), (rows.parent, rows.parent / "b.csv"), (rows, config)]:
        with pytest.raises(InputError, match="never overwritten"):
            run.write_predictions(data, out, overwrite=True, protect=[config])
    assert list(rows.parent.iterdir()) == [rows]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_only_a_commands_own_kind_of_output_is_replaced_unasked(run, name, tmp_path):
    out = tmp_path / name
    out.touch()
    assert [run.write_predictions(rows, out) for rows in (NEW, NEW[:7])] == [50, 7]
    with pytest.raises(InputError, match="--overwrite"):
        run.write_encoded(NEW, out)
    assert [run.write_encoded(NEW, out, overwrite=True), run.write_encoded(NEW[:7], out)] == [50, 7]
    with pytest.raises(InputError, match="--overwrite"):
        run.write_predictions(NEW, out)


def test_other_data_with_an_outputs_column_names_needs_overwrite(run, file):
    raw_ids = run.encode(NEW).select(pl.all() + 1000).write_csv()
    for text in (NEW.write_csv(), raw_ids, "probability\n0\n1\n", "probability\n0.5\nhigh\n", b'\xff"\x00'):
        out = file(text)
        before = out.read_bytes()
        for write in (run.write_predictions, run.write_encoded):
            with pytest.raises(InputError, match="--overwrite"):
                write(NEW, out)
        assert out.read_bytes() == before


@pytest.mark.parametrize(
    "option", [{"separator": ";"}, {"encoding": "cp1252"}, {"quoting": "none"}, {"decimal": ","}, {"time_format": "%Y"}]
)
def test_an_option_that_could_change_nothing_is_refused(run, option):
    with pytest.raises(InputError, match="Leave it out"):
        run.predict(NEW, **option)


@pytest.mark.parametrize("to", ["onnx", "vocabulary"])
@pytest.mark.parametrize("given", [{"data": ROWS}, {"valid": ROWS}, {"test": ROWS, "int8": True}])
def test_rows_that_an_export_would_not_use_are_refused(run, to, given, tmp_path):
    with pytest.raises(InputError, match="Leave it out"):
        effselect.export(run, to=to, out=tmp_path / "out", **given)
    assert not list(tmp_path.iterdir())
