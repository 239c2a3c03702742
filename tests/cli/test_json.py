import json
import sys

import pytest
from planted import clicks

import effselect
from effselect import cli

SELECT = "select clicks.csv --label click --hidden 16 --epochs 2 --method frequency"


@pytest.fixture
def outcome(tmp_path, monkeypatch, capfd):
    """Runs a command with --json in a folder that holds clicks.csv, and parses all of its standard output."""
    monkeypatch.chdir(tmp_path)
    clicks(2000).write_csv("clicks.csv")

    def outcome(line):
        monkeypatch.setattr(sys, "argv", ["effselect", *line.split(), "--json"])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = json.loads(capfd.readouterr().out)
        assert (printed["command"], printed["exit_status"]) == (line.split()[0], stop.value.code or 0)
        assert ("error" in printed) == (printed["status"] != "done")
        return printed

    return outcome


def test_a_run_and_what_is_done_with_it(outcome):
    selected, run = outcome(f"{SELECT} --keep 20 --out a"), effselect.load("a")
    assert (selected["status"], selected["report"]) == ("done", str(run.report))
    assert all(selected[key] == run.record[key] for key in ("summary", "values", "bytes", "metrics"))
    assert outcome(f"{SELECT} --keep 20 --out a") == selected  # where nothing is left to do
    assert outcome("predict a clicks.csv --out p.csv")["rows"] == 2000
    assert outcome("encode a clicks.csv --out e.csv")["out"] == "e.csv"
    assert outcome("export a --to vocabulary --int8 --out v")["int8"]["rows"] == 200

    outcome(f"{SELECT} --keep 30 --out b")
    changes = outcome("diff a b --limit 1")
    assert (changes["changes"]["entered"], changes["changes"]["left"]) == (10, 0)
    assert sum(field["entered"] for field in changes["fields"].values()) == 10
    assert max(len(field["entered_values"]) for field in changes["fields"].values()) == 1


def test_the_other_commands(outcome):
    assert [column["column"] for column in outcome("inspect clicks.csv --label click")["columns"]] == clicks(1).columns
    compared = outcome("compare clicks.csv --label click --hidden 8 --methods frequency --keep 5 --seeds 1 --out c")
    assert [mean["method"] for mean in compared["means"]] == ["full", "frequency"]
    assert outcome("cache")["bytes"] > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{SELECT} --out a --kep 5", "--kep"),
        (f"{SELECT} --out a --ignore absent", "absent"),
        ("diff a b", "not a run"),
    ],
)
def test_a_refusal(outcome, line, cause):
    refused = outcome(line)
    assert refused["status"] == "refused"
    assert cause in refused["error"]


def test_a_missed_gate(outcome):
    missed = outcome(f"{SELECT} --keep 1 --max-auc-drop 0.001 --out a")
    assert (missed["status"], missed["exit_status"]) == ("gate_missed", 3)
    gate = missed["gate"]
    assert (gate["rows"], gate["passed"], gate["missed"]["metric"]) == (1, False, "auc")
    assert gate["auc_drop"]["value"] > gate["max_auc_drop"] == 0.001
    assert gate["reason"] in missed["error"]
