"""Real processes that are killed, interrupted or run out of disk."""

import signal
import subprocess
import sys

import polars as pl
import pytest
from planted import QUICK, clicks

import effselect
from effselect.training.dense_adam import DenseAdam

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these faults are POSIX signals and limits")

OPTIONS = QUICK | {"keep": "30%", "max_auc_drop": 0.1}
ARGUMENTS = ["--label", "click", "--hidden", "16", "--epochs", "3", "--keep", "30%", "--max-auc-drop", "0.1"]
# Runs the command line, and does the harm just before the given call of one function.
SCRIPT = """
import os, pkgutil, resource, signal, sys
from effselect import cli

owner, name, calls, harm, *sys.argv[1:] = sys.argv[1:]
owner, left = pkgutil.resolve_name(owner), [int(calls)]
original = getattr(owner, name)

def harmful(*arguments, **options):
    left[0] -= 1
    if left[0] == 0 and harm == "disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    elif left[0] == 0:
        os.kill(os.getpid(), getattr(signal, harm))
    return original(*arguments, **options)

setattr(owner, name, harmful)
cli.main()
"""
MOMENTS = {
    "reading": ("effselect.reading.building:Builder", "write", 1),
    "scoring": ("effselect.scoring.regression:Regression", "restart_without_values", 1),
    "training": ("effselect.training.state:TrainingState", "save", 3),
    "judging": ("effselect.selection.gate:Gate", "compare", 1),
    "writing": ("effselect.jobs.select", "scores_table", 1),
    "publishing": ("effselect.runs.workspace", "exchange", 1),
}
STATUS = {"SIGKILL": -signal.SIGKILL, "SIGINT": 130, "disk": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    clicks(3000).write_csv(path)
    return path


@pytest.fixture(scope="module")
def runs(data):
    previous = effselect.select(data, keep=5, method="frequency", **QUICK)
    steps = []
    with pytest.MonkeyPatch.context() as patch:
        count_steps(patch, steps)
        return previous, effselect.select(data, **OPTIONS), len(steps)


def count_steps(patch, steps):
    update = DenseAdam.step
    patch.setattr(DenseAdam, "step", lambda *arguments: steps.append(1) or update(*arguments))


@pytest.mark.parametrize(
    ("harm", "moment"),
    [
        *(("SIGKILL", moment) for moment in MOMENTS),
        *(("SIGINT", moment) for moment in ("reading", "training")),
        *(("disk", moment) for moment in ("reading", "training", "writing")),
    ],
)
def test_the_previous_run_survives_and_the_job_resumes(harm, moment, data, runs, tmp_path, monkeypatch):
    previous, undisturbed, all_steps = runs
    out = tmp_path / "runs" / "run"
    previous.save(out)
    monkeypatch.setenv("EFFSELECT_CACHE", str(tmp_path / "cache"))
    arguments = [*MOMENTS[moment], harm, "select", data, *ARGUMENTS, "--out", out, "--overwrite"]
    outcome = subprocess.run([sys.executable, "-c", SCRIPT, *map(str, arguments)], capture_output=True, text=True)
    assert outcome.returncode == STATUS[harm], outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert (effselect.load(out).predict(data) == previous.predict(data)).all()

    steps = []
    count_steps(monkeypatch, steps)
    resumed = effselect.select(data, out=out, overwrite=True, **OPTIONS)
    assert pl.DataFrame.equals(resumed.vocabulary, undisturbed.vocabulary)
    assert resumed.metrics == undisturbed.metrics
    assert len(steps) == all_steps if moment == "reading" else len(steps) < all_steps
    assert moment not in ("writing", "publishing") or not steps
    assert [path.name for path in out.parent.iterdir()] == ["run"]
