"""Inside another program: forked workers, threads, and an install that cannot be written to."""

import datetime
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch
from planted import QUICK, clicks, with_history

import effselect
from effselect import EffselectError, InputError

ROWS = with_history(clicks(5000)).with_columns(
    price=pl.int_range(pl.len()) * 1.5e-9,
    born=pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=pl.row_index() % 90),
)


def in_fork(work):
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sending.send(work()), daemon=True)
    child.start()
    sending.close()
    try:
        assert receiving.poll(120), "the child hangs"
        return receiving.recv()
    finally:
        child.kill()
        child.join()


@pytest.fixture(scope="module")
def run():
    return effselect.select(ROWS.drop("born"), keep="50%", method="frequency", **QUICK)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_forked_child_predicts_dicts_by_itself(run, is_warm, monkeypatch):
    loaded, rows, expected = effselect.load(run.path, device="cpu"), ROWS.to_dicts(), run.predict(ROWS)
    if is_warm:
        loaded.predict(rows[:2000])  # one batch, which starts OpenMP's threads
    monkeypatch.setattr(sys, "executable", "/nowhere")
    for found in in_fork(lambda: [loaded.predict(data) for data in (rows[0], rows[:2000], rows)]):
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-6)


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_a_forked_child_predicts_with_a_compressed_model(form):
    run = effselect.compress(ROWS.drop("born"), form=form, size="3x", **QUICK)
    loaded, rows = effselect.load(run.path, device="cpu"), ROWS.to_dicts()

    def work():
        executable, sys.executable = sys.executable, "/nowhere"
        of_dicts = loaded.predict(rows)
        sys.executable = executable
        return of_dicts, loaded.predict(ROWS)

    np.testing.assert_allclose(in_fork(work), [run.predict(ROWS)] * 2, atol=1e-6)


def test_a_forked_child_reads_dates_files_tables_and_runs(tmp_path):
    run = effselect.select(ROWS, keep="100%", method="frequency", split="random", numeric="born", **QUICK)
    assert "born" in run.encode(ROWS).columns
    ROWS.write_parquet(tmp_path / "rows.parquet")
    inputs, lazy = [ROWS.to_dicts(), tmp_path / "rows.parquet", ROWS, ROWS.to_pandas(), ROWS.to_arrow()], ROWS.lazy()

    def work():
        with pytest.raises(InputError, match="no column"):
            run.predict({"item": "a"})
        for refused in (
            lambda: run.predict(lazy),
            lambda: run.write_predictions(ROWS, tmp_path / "out.csv"),
            lambda: effselect.export(run, to="vocabulary", out=tmp_path / "export"),
            lambda: effselect.select(tmp_path / "rows.parquet", **QUICK),
        ):
            with pytest.raises(EffselectError, match="forked"):
                refused()
        loaded = effselect.load(run.path, device="cpu")
        tables = [loaded.scores, loaded.encode(ROWS), effselect.diff(run, loaded)]
        return [loaded.predict(data) for data in inputs], [table.rows() for table in tables]

    predictions, tables = in_fork(work)
    np.testing.assert_allclose(predictions, [run.predict(ROWS)] * len(inputs), atol=1e-6)
    assert tables == [table.rows() for table in (run.scores, run.encode(ROWS), effselect.diff(run, run))]


def test_concurrent_predictions_leave_every_threads_count_alone(run):
    def count_in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def predict(_):
        run.predict(ROWS)
        return torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(4) as pool:
            calls, seen = [pool.submit(predict, number) for number in range(12)], set()
            while not all(call.done() for call in calls):
                seen.add(count_in_new_thread())
        assert {*seen, *(call.result() for call in calls), count_in_new_thread(), torch.get_num_threads()} == {3}
    finally:
        torch.set_num_threads(before)


def test_a_kernel_runs_where_no_cache_can_be_written(file, tmp_path):
    """Files stand where the folders would be, which stops root too."""
    script = file("from effselect.kernels import kernel\nprint(kernel()(lambda x: x + 1)(1))", "script.py")
    blocked = str(file("", "__pycache__"))
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), blocked)
    assert subprocess.check_output([sys.executable, script], env=environment, text=True) == "2\n"
