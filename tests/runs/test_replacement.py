"""Loading a run while it is replaced, and using it afterwards."""

import itertools
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from planted import QUICK, clicks

import effselect
from effselect.runs import snapshot, workspace

ROWS = clicks(3000)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    rows = tmp_path_factory.mktemp("data") / "rows.csv"
    ROWS[:1500].write_csv(rows)
    return [effselect.select(rows, keep=keep, method="frequency", **QUICK) for keep in (10, 20)]


@pytest.fixture(autouse=True)
def _every_file_counts_as_large(monkeypatch):
    monkeypatch.setattr(snapshot, "SMALL_FILE_BYTES", 0)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_loads_during_replacements_give_one_run_whole(runs, tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(workspace, "exchange", lambda *_: False)
    out, expected = tmp_path / "run", {run.checksum: run.scores for run in runs}
    runs[1].save(out)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(lambda: [run.save(out, overwrite=True) for run in runs * 15])
        for _ in itertools.takewhile(lambda _: not saving.done(), itertools.count()):
            loaded = effselect.load(out)
            assert loaded.scores.equals(expected[loaded.checksum])
        saving.result()


def test_a_run_between_two_renames_is_loaded(runs, tmp_path):
    runs[0].save(tmp_path / ".run.effselect" / "previous")
    assert effselect.load(tmp_path / "run").checksum == runs[0].checksum


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_loaded_run_stays_itself_when_first_used_later(runs, tmp_path, is_removed):
    first, out = runs[0], tmp_path / "run"
    first.save(out)
    old = effselect.load(out)
    runs[1].save(out, overwrite=True)
    assert effselect.load(old).checksum == runs[1].checksum
    if is_removed:
        shutil.rmtree(out)
    assert pickle.loads(pickle.dumps(old)).scores.equals(first.scores)
    assert old.scores.equals(first.scores)
    assert (old.predict(ROWS) == first.predict(ROWS)).all()
    assert set(effselect.diff(old, first)["change"]) == {"stayed"}
    old.save(tmp_path / "copy")
    for path in first.path.iterdir():
        assert (tmp_path / "copy" / path.name).read_bytes() == path.read_bytes()
    exported = effselect.export(old, to="vocabulary", int8=True, out=tmp_path / "export")
    assert exported.record["fingerprint"].startswith(first.checksum)
    refreshed = effselect.select(ROWS[1500:], previous=old, max_auc_drop=0.4)
    assert refreshed.record["fingerprint"].endswith(first.checksum)
