"""Real ranks over gloo on loopback, against one process."""

import gzip
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK, clicks, with_history
from sklearn.metrics import log_loss

import effselect

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
ARGUMENTS = ["--label", "click", "--hidden", "16", "--epochs", "3"]
KILLED_IN_TRAINING = """
import os, signal
from effselect import cli
from effselect.training.state import TrainingState

save = TrainingState.save
def dying(state, *where):
    if state.epoch == 2 and os.environ["RANK"] == os.environ["DOOMED"]:
        os.kill(os.getpid(), signal.SIGKILL)
    save(state, *where)

TrainingState.save = dying
cli.main()
"""


def launch(count, *arguments, folders=None, **variables):
    """As on `count` machines, where no launcher ends the survivors. Each rank's status and output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = (
        os.environ
        | ENVIRONMENT
        | variables
        | {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    )
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=shared | {"RANK": str(rank)},
            cwd=folders and folders[rank],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], outputs


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("cases"), np.random.default_rng(0)
    rows = with_history(clicks(1500)).with_columns(
        price=random.lognormal(size=1500), weight=random.uniform(0.5, 2, 1500), moment=random.permutation(1500)
    )
    flat = rows.with_columns(pl.col("history").list.join("|"))
    rich = {
        "label": "click",
        "multi_valued": ["history=|"],
        "shared": ["item+history"],
        "weight": "weight",
        "group": "site",
    }
    plain, text = {"label": "click"}, clicks(1500).write_csv()
    files = {
        "uneven/1.csv": flat[:40].write_csv().encode(),
        "uneven/2.csv": flat[40:1400].write_csv().encode(),
        "uneven/3.csv": flat[1400:].write_csv().encode(),
        "packed/1.csv.gz": gzip.compress(clicks(1500)[:1300].write_csv().encode()),
        "packed/2.csv.gz": gzip.compress(clicks(1500)[1300:].write_csv().encode()),
        "saved.csv": ("Clicks\n\n" + text.replace(",", ";")).replace("\n", "\r\n").encode("utf-8-sig"),
        "wide.csv": text.encode("utf-16"),
        "quoted.csv": clicks(600).with_columns(site=pl.col("site") + "\n1,a,b,c" * 40).write_csv().encode(),
        "ragged.csv": (text + "1,a\n" + text.partition("\n")[2][:2000].rpartition("\n")[0] + "\n").encode(),
        "is_sorted.csv": clicks(1500).sort("site").write_csv().encode(),
        "test.csv": GENERATOR.frame(400, day=1).write_csv().encode(),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    rows.write_parquet(folder / "rows.parquet", row_group_size=400)
    options = {
        "uneven": rich,
        "rows.parquet": rich | {"multi_valued": [], "time": "moment"},
        "saved.csv": plain | {"test": str(folder / "test.csv")},
        **dict.fromkeys(("packed", "wide.csv", "quoted.csv", "ragged.csv", "is_sorted.csv"), plain),
    }
    (folder / "cases.json").write_text(json.dumps({name: [str(folder / name), own] for name, own in options.items()}))
    return folder / "cases.json"


@pytest.fixture(scope="module")
def found(cases, tmp_path_factory):
    """By the number of ranks, each rank's findings."""
    results = {}
    for count in (1, 2, 3):
        out = tmp_path_factory.mktemp("found")
        statuses, outputs = launch(count, Path(__file__).with_name("rank.py"), cases, out)
        assert statuses == [0] * count, "\n".join(outputs)
        results[count] = [json.loads((out / f"{rank}.json").read_text()) for rank in range(count)]
    return results


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "case", ["uneven", "rows.parquet", "saved.csv", "packed", "wide.csv", "quoted.csv", "is_sorted.csv"]
)
def test_every_rank_finds_what_one_process_does(found, case, count):
    alone = found[1][0][case]
    for own in (rank[case] for rank in found[count]):
        for name, expected in alone["exact"].items():
            assert own["exact"][name] == expected, name
        for name, expected in alone["close"].items():
            np.testing.assert_allclose(
                own["close"][name], expected, 1e-4, 1e-3 if name == "trained" else 1e-8, err_msg=name
            )
        assert own["close"]["trained"] == found[count][0][case]["close"]["trained"]


def test_rows_are_divided_and_a_rank_may_have_none(found):
    held = {
        case: [rank[case]["held"] for rank in found[3]] for case in ("uneven", "rows.parquet", "saved.csv", "packed")
    }
    for case, own in held.items():
        assert sum(own) == found[1][0][case]["held"]
        assert (min(own) == 0) if case == "packed" else max(own) < 1.3 * min(own)


def test_a_fault_in_one_ranks_rows_reaches_all_with_its_true_line(found):
    assert "line 1502" in found[1][0]["ragged.csv"]["error"]
    assert all(rank["ragged.csv"] == found[1][0]["ragged.csv"] for rank in found[3])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    clicks(6000).write_csv(path)
    return path


def test_torchrun_publishes_one_run_and_refreshes_it(data, tmp_path):
    def torchrun(*arguments):
        launcher = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        command = [sys.executable, *launcher, "-m", "effselect", "select", *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | ENVIRONMENT, cwd=tmp_path, capture_output=True, text=True, timeout=600
        )
        assert done.stdout.count("Report: ") == 1, done.stderr

    torchrun(data, *ARGUMENTS, "--keep", "30%", "--max-auc-drop", 0.05, "--out", "run")
    run, alone = effselect.load(tmp_path / "run"), effselect.select(data, keep="30%", max_auc_drop=0.05, **QUICK)
    assert run.record["ranks"] == 2
    field = alone.record["fields"][1]
    assert run.record["fields"][1] == field | {"score_share": pytest.approx(field["score_share"], rel=0.01)}
    assert run.metrics["selected"]["test"]["auc"] == pytest.approx(alone.metrics["selected"]["test"]["auc"], abs=0.015)
    np.testing.assert_allclose(run.scores["score"], alone.scores["score"], rtol=0.01, atol=1e-5)
    GENERATOR.frame(6000, day=1).write_csv(tmp_path / "next.csv")
    torchrun("next.csv", "--previous", "run", "--out", "next")
    assert effselect.load(tmp_path / "next").metrics["selected"]["test"]["auc"] > 0.65


def test_ranks_compress_to_the_model_that_they_measured(data, tmp_path):
    later = GENERATOR.frame(1000, day=1).with_columns(noise=pl.format("new {}", pl.row_index()))
    later[:400].write_csv(tmp_path / "test-1.csv")
    later[400:].write_csv(tmp_path / "test-2.csv")
    (tmp_path / "other").mkdir()
    arguments = ["compress", data, *ARGUMENTS, "--test", tmp_path / "test-*.csv", "--size", "4x", "--out", "run"]
    statuses, outputs = launch(2, "-m", "effselect", *arguments, folders=[tmp_path, tmp_path / "other"])
    assert statuses == [0, 0], outputs
    run = effselect.load(tmp_path / "run")
    assert run.record["ranks"] == 2
    logloss = log_loss(later["click"], run.predict(later))
    assert logloss == pytest.approx(run.metrics["selected"]["test"]["logloss"], abs=1e-6)


def test_interactions_need_no_common_disk(data, tmp_path):
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
    arguments = ["-m", "effselect", "interactions", data, *ARGUMENTS, "--top", 1, "--baselines", "dcn", "--out", "run"]
    statuses, outputs = launch(2, *arguments, folders=folders)
    assert statuses == [0, 0], outputs
    assert effselect.load(folders[0] / "run").metrics["selected"]["test"]["auc"] > 0.65
    assert not list(folders[1].iterdir())


@pytest.mark.parametrize("doomed", [0, 1])
def test_a_killed_rank_ends_the_job_and_a_restart_resumes_it(doomed, data, tmp_path):
    arguments = ["select", data, *ARGUMENTS, "--keep", "30%", "--method", "frequency", "--out", tmp_path / "run"]
    statuses, outputs = launch(2, "-c", KILLED_IN_TRAINING, *arguments, DOOMED=str(doomed))
    assert statuses[1 - doomed] == 1
    assert "lost contact with another rank" in outputs[1 - doomed]
    assert "Traceback" not in outputs[1 - doomed]
    assert not (tmp_path / "run").exists()
    statuses, outputs = launch(2, "-m", "effselect", *arguments)
    assert statuses == [0, 0], outputs
    assert "Going on from the interrupted run" in outputs[0]
    alone = effselect.select(data, keep="30%", method="frequency", retrain=False, **QUICK)
    assert effselect.load(tmp_path / "run").scores.equals(alone.scores)


def test_ranks_that_were_given_different_options_are_refused(data, tmp_path):
    folders = [tmp_path / name for name in "ab"]
    for folder, rate in zip(folders, (0.01, 0.02), strict=True):
        folder.mkdir()
        (folder / "job.toml").write_text(f"learning-rate = {rate}")
    statuses, outputs = launch(
        2, "-m", "effselect", "select", data, *ARGUMENTS, "--config", "job.toml", "--out", "run", folders=folders
    )
    assert statuses == [2, 2]
    assert "Rank 1 differs from rank 0 in --learning-rate." in outputs[0]


def test_other_commands_refuse_to_be_launched(data, tmp_path):
    statuses, outputs = launch(2, "-m", "effselect", "encode", tmp_path, data, "--out", tmp_path / "rows.csv")
    assert statuses == [2, 2]
    assert "runs in one process" in outputs[0]


READING = """
import sys
from effselect import ranks
from effselect.reading.splits.events import event_keys, event_times
from effselect.reading.options import DataOptions
from effselect.reading.read import read

with ranks.joined():
    dataset = read(sys.argv[1], DataOptions(label="click", ignore="request", time="when"))
    print("found", len(dataset.train), event_times(dataset)["test"].tolist(), event_keys(dataset)["train"].tolist())
"""


def test_ranks_leave_out_the_copies_that_one_process_does(tmp_path):
    random = np.random.default_rng(0)
    columns = {"item": random.choice([*"abc"], 1000), "request": np.arange(1000), "when": np.arange(1000) // 50}
    rows = pl.DataFrame(columns | {"click": random.integers(0, 2, 1000)})
    rows.write_csv(tmp_path / "1.csv")
    rows.sample(900, shuffle=True, seed=0).write_csv(tmp_path / "2.csv")
    outputs = [output for count in (1, 2) for output in launch(count, "-c", READING, tmp_path)[1]]
    (found,) = {output.partition("found ")[2].partition("\n")[0] for output in outputs}
    assert found.startswith("800 "), outputs
