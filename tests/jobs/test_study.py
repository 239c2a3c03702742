import pytest
from planted import QUICK, clicks, command

import effselect
from effselect import InputError
from effselect.scoring.mfcs import share_for_error

OWN = 'title = "Mine"\nfigures = ["sweep"]\n[[runs]]\nmethods = ["frequency", "random"]\nkeep = ["5%", 20]\n'


def test_a_study_file_gives_the_figures_of_compare(file):
    study = effselect.study(clicks(), studies=[str(file(OWN, "mine.toml"))], seeds=2, **QUICK)
    comparison = effselect.compare(clicks(), methods="frequency,random", keep="5%,20", seeds=2, **QUICK)
    assert study.results["auc"].equals(comparison.results["auc"])


def test_a_changed_study_file_is_another_run(file, tmp_path):
    options = QUICK | {"studies": [str(file(OWN, "mine.toml"))], "seeds": 1, "out": tmp_path / "out"}
    effselect.study(clicks(1000), **options)
    file(OWN.replace("5%", "6%"), "mine.toml")
    with pytest.raises(InputError, match="--overwrite"):
        effselect.study(clicks(1000), **options)


def test_mfcs_covers_more_than_random_batches_and_both_keep_the_bound():
    samples = effselect.study(clicks(20_000), studies="sampling-bound", batch_size=64, **QUICK).record["warmup_samples"]
    mfcs, random = ([own for own in samples if own["batches"] == name] for name in ("mfcs", "random"))
    assert all(own["coverage"] >= other["coverage"] for own, other in zip(mfcs, random, strict=True))
    assert mfcs[1]["coverage"] > random[1]["coverage"]
    assert all(own["share"] < 2.25 * share_for_error(16_000, own["deviation"]) for own in samples)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title = ", "not TOML"),
        ('titel = "x"', "Did you mean 'title'"),
        ('figures = ["sweep"]', r"needs \[\[runs\]\]"),
        ('[runs]\nmethods = ["gain"]', r"as \[\[runs\]\]"),
        (OWN.replace("sweep", "swep"), "Did you mean 'sweep'"),
        (OWN.replace("random", "rnadom"), "Did you mean 'random'"),
    ],
)
def test_a_bad_study_file_is_refused(text, message, file):
    with pytest.raises(InputError, match=message):
        effselect.study(clicks(500), studies=[str(file(text, "mine.toml"))], **QUICK)


def test_the_command_runs_a_ready_study(tmp_path):
    clicks(1000).write_csv(tmp_path / "clicks.csv")
    brief = ("--label", "click", "--hidden", 8, "--epochs", 1, "--seeds", 1, "--models", "deepfm")
    done = command("study", "clicks.csv", "--studies", "ablations", *brief, "--out", "out", cwd=tmp_path)
    assert "Ran 1 study: 5 models on one split." in done.stdout, done.stderr
