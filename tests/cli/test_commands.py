import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from planted import clicks, command

import effselect
from effselect import cli

QUICK = ["--label", "click", "--hidden", "16", "--epochs", "2"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command line in a folder that holds clicks.csv, and returns the exit status and all output."""
    monkeypatch.chdir(tmp_path)
    clicks(2000).write_csv("clicks.csv")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["effselect", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_select_then_predict_and_encode(run, tmp_path):
    status, text = run("select", "clicks.csv", *QUICK, "--keep", "10%", "--ignore", "site,noise", "--out", "run")
    assert status == 0
    assert all(word in text for word in ("Kept", "Table", "Test AUC", "Took", "report.html"))
    assert run("predict", "run", "clicks.csv", "--out", "p.csv") == (0, "Wrote 2,000 rows to p.csv.\n")
    np.testing.assert_allclose(pl.read_csv("p.csv")["probability"], effselect.load("run").predict("clicks.csv"))
    (tmp_path / "encode.toml").write_text('run = "run"\ndata = ["clicks.csv"]\nout = "e.parquet"')
    assert run("encode", "--config", "encode.toml")[0] == 0
    assert pl.read_parquet("e.parquet").columns == ["item"]


def test_compress_then_predict_and_diff(run):
    status, text = run("compress", "clicks.csv", *QUICK, "--size", "4x", "--out", "run", "--json")
    outcome = json.loads(text.partition("\n")[0])
    assert (status, outcome["bytes"]["selected"]["lookup"]) == (0, effselect.load("run").lookup.nbytes)
    assert all(word in text for word in ("Compressed", "Table, or lookup", "compressing and judging"))
    assert run("predict", "run", "clicks.csv", "--out", "p.csv") == (0, "Wrote 2,000 rows to p.csv.\n")
    np.testing.assert_allclose(pl.read_csv("p.csv")["probability"], effselect.load("run").predict("clicks.csv"))
    assert "Stayed" in run("diff", "run", "run")[1]


def test_compare(run):
    status, text = run(
        "compare", "clicks.csv", *QUICK, "--methods", "frequency,full", "--keep", "5%,20", "--seeds", "2", "--out", "c"
    )
    assert status == 0
    assert "+/-" in text
    assert pl.read_csv("c/results.csv")["keep"].to_list() == ["100%", "5%", "20"] * 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["select", "absent.csv", *QUICK, "--out", "run"], 2, "absent.csv"),
        (["select", "clicks.csv", *QUICK], 2, "--out is missing"),
        (["select", "clicks.csv", *QUICK, "--out", "clicks.csv"], 2, "holds the input"),
        (["select", "clicks.csv", *QUICK, "--out", "."], 2, "--out"),
        (["select", "clicks.csv", *QUICK, "--no-retrain", "--out", "run"], 2, "needs --keep"),
        (["select", "clicks.csv", "--epochs", "x", "--out", "run"], 2, "epochs"),
        (["select", "clicks.csv", *QUICK, "--keep", "1", "--max-auc-drop", "0", "--out", "run"], 3, "misses the gate"),
        (["compress", *QUICK, "--out", "run"], 2, "No data"),
        (["compress", "clicks.csv", *QUICK, "--size", "20", "--out", "run"], 2, "20MB"),
        (["compress", "clicks.csv", *QUICK, "--size", "8x", "--max-auc-drop", "1e-9", "--out", "run"], 3, "misses"),
        (["compare", "clicks.csv", *QUICK, "--methods", "gain", "--out", "run"], 2, "--keep"),
        (["predict", "nowhere", "clicks.csv", "--out", "p.csv"], 2, "is not a run"),
    ],
)
def test_failures_give_one_message_and_write_nothing(run, tmp_path, arguments, status, message):
    outcome = run(*arguments)
    assert outcome[0] == status
    assert message in outcome[1]
    assert [path.name for path in tmp_path.iterdir()] == ["clicks.csv"]


def test_names_from_the_data_cannot_drive_the_terminal(run):
    clicks(500).rename({"site": "[/b]\x1b[2J"}).write_parquet("odd.parquet")
    status, text = run("select", "odd.parquet", *QUICK, "--keep", "5", "--method", "frequency", "--out", "run")
    assert status == 0
    assert "[/b]" in text
    assert "\x1b[2J" not in text


def test_the_cache_can_be_shown_and_cleared(run, monkeypatch, tmp_path):
    monkeypatch.setenv("EFFSELECT_CACHE", str(tmp_path / "cache"))
    command("select", "clicks.csv", *QUICK, "--keep", "5", "--method", "frequency", "--no-retrain", "--out", "run")
    assert "kB of at most" in run("cache")[1]
    assert "holds 0 B" in run("cache", "--clear")[1]


def test_the_demo_shows_progress_on_a_terminal(tmp_path):
    terminal = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    outcome = command("demo", "--out", tmp_path / "run", env=terminal)
    assert outcome.returncode == 0
    assert "Training the full model, epoch" in outcome.stderr
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["values"]["kept"] <= record["values"]["candidates"] / 2
    assert record["metrics"]["selected"]["test"]["auc"] > 0.68
    assert effselect.load(tmp_path / "run-compressed").record["summary"] in outcome.stdout


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import effselect.cli", ["numpy", "polars", "torch"]),
        ("import effselect.scoring.methods, effselect.selection.gate", ["polars"]),
        ("import effselect.runs.loading", ["torch"]),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}, sys; print(*sys.modules)"], text=True).split()
    assert not set(absent) & set(loaded)


@pytest.mark.parametrize("name", [(), ("select",), ("demo",), ("cache",), ("predict",)])
def test_help_shows_no_type_beside_a_switch(name, run):
    status, text = run(*name, "--help")
    assert status == 0
    assert "--help" in text
    assert "<bool>" not in text
