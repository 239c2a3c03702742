"""A loaded bundle among threads, forks, newer bundles and damaged files."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from planted import clicks

import effselect
from effselect import InputError
from effselect.runs.record import checksum
from effselect.runs.run import Result
from effselect.serving import load

FORMATS = Path(__file__).parents[1] / "formats"
ROWS = pl.read_csv(FORMATS / "1/rows.csv", infer_schema=False).to_dicts()
FILES = ["lookup.safetensors", "model.onnx", "schema.json", "run.json"]
FORKING = """
import json, os, signal, sys, threading
import effselect.serving

bundle, rows = effselect.serving.load(sys.argv[1]), json.loads(sys.argv[2])
expected = bundle.predict(rows).tolist()
assert not {"torch", "numba", "polars", "safetensors"} & sys.modules.keys()
done = threading.Event()

def serve():
    while not done.is_set():
        bundle.predict(rows)

(busy := threading.Thread(target=serve)).start()
statuses = []
for _ in range(20):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(any(each.predict(rows).tolist() != expected for each in (bundle, effselect.serving.load(sys.argv[1]))))
    statuses.append(os.waitpid(child, 0)[1])
done.set()
sys.exit(any(statuses))
"""


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """An old bundle and a new one."""
    folder = tmp_path_factory.mktemp("bundles")
    return [effselect.export(FORMATS / "1" / name, to="bundle", out=folder / name) for name in ("select", "dcn-v2")]


@pytest.fixture
def folder(exports, tmp_path):
    return shutil.copytree(exports[0].path, tmp_path / "bundle")


def test_it_is_served_without_the_training_stack_and_in_forks_of_a_busy_process(folder):
    subprocess.run([sys.executable, "-c", FORKING, folder, json.dumps(ROWS)], check=True, timeout=120)


def test_threads_get_the_old_bundle_or_the_new_one_while_the_folder_is_replaced(exports, folder):
    expected = [load(export).predict(ROWS).tolist() for export in exports]
    bundle, done = load(folder), threading.Event()

    def serve(loads):
        while not done.is_set():
            assert (load(folder) if loads else bundle).predict(ROWS).tolist() in expected

    with ThreadPoolExecutor(3) as pool:
        servers = [pool.submit(serve, loads) for loads in (False, False, True)]
        try:
            for number in (1, 0, 1):
                Result(exports[number].path, "export").save(folder, overwrite=True)
                assert bundle.predict(ROWS).tolist() == expected[1 - number]
                assert bundle.reload()
                assert bundle.predict(ROWS).tolist() == expected[number]
        finally:
            done.set()
    assert [server.result() for server in servers] == [None] * 3
    assert not bundle.reload()
    assert bundle.reload(exports[0].path)
    assert bundle.record == exports[0].record


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("fault", ["missing", "empty", "flipped", "mixed"])
def test_a_damaged_bundle_is_refused_by_name_and_the_old_one_stays(exports, folder, name, fault):
    bundle, content = load(exports[1].path), bytearray((folder / name).read_bytes())
    content[len(content) // 2] ^= 1
    other = (exports[1].path / name).read_bytes() + b" " * (name == "schema.json")
    (folder / name).unlink()
    if fault != "missing":
        (folder / name).write_bytes({"empty": b"", "flipped": content, "mixed": other}[fault])
    with pytest.raises(InputError, match="another bundle" if fault == "mixed" else name):
        bundle.reload(folder)
    assert (bundle.path, bundle.record) == (exports[1].path, exports[1].record)


@pytest.mark.parametrize("of_bundle", [False, True])
def test_a_newer_format_is_refused(folder, of_bundle):
    record = json.loads((folder / "run.json").read_bytes())
    del record["checksum"]
    (record["bundle"] if of_bundle else record)["format"] = 99
    (folder / "run.json").write_text(json.dumps(record | {"checksum": checksum(record)}))
    with pytest.raises(InputError, match=r"run\.json has .*format 99.*Upgrade"):
        load(folder)


def test_a_batch_that_threads_share_keeps_its_order(tmp_path, monkeypatch):
    run = effselect.select(clicks(1000), label="click", keep="100%", hidden=[800, 800], epochs=1)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    rows = clicks(700).to_dicts()
    bundle = load(effselect.export(run, rows[:1], to="bundle", out=tmp_path / "bundle"))
    np.testing.assert_allclose(bundle.predict(rows), run.predict(rows), rtol=1e-5)


def test_a_run_is_no_bundle():
    with pytest.raises(InputError, match="--to bundle"):
        load(FORMATS / "1/select")


def test_copying_over_the_mapped_file_is_noticed_and_touching_it_is_harmless(exports, folder):
    bundle = load(folder)
    before = bundle.predict(ROWS)
    os.utime(folder / "lookup.safetensors", (0, 0))
    np.testing.assert_array_equal(bundle.predict(ROWS), before)
    shutil.copytree(exports[1].path, folder, dirs_exist_ok=True)
    with pytest.raises(InputError, match="was written to"):
        bundle.predict(ROWS)
    assert bundle.reload()
    np.testing.assert_array_equal(bundle.predict(ROWS), load(exports[1]).predict(ROWS))


@pytest.mark.parametrize(
    "rows", [[], None, "rows.csv", [ROWS[0], 3], pl.DataFrame(ROWS)], ids=lambda rows: type(rows).__name__
)
def test_only_dicts_are_rows(folder, rows):
    with pytest.raises(InputError, match="a list of dicts"):
        load(folder).predict(rows)
