import subprocess
import sys

import polars as pl
from planted import clicks

PROGRAM = """
import atexit, sys
from effselect.cli import main
atexit.register(lambda: print("torch" in sys.modules))
main()
"""


def test_inspect_shows_roles_split_and_doubts_without_pytorch(tmp_path):
    clicks(2000).with_columns(paid=pl.col("click")).write_csv(tmp_path / "clicks.csv")
    (tmp_path / "job.toml").write_text('data = ["clicks.csv"]\nlabel = "click"\nkeep = "10%"\nignore = ["site"]')
    arguments = [sys.executable, "-c", PROGRAM, "inspect", "--config", tmp_path / "job.toml"]
    text = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert all(words in text for words in ("named in --ignore", "at random", "train: 1,600 rows", "Likely leak"))
    assert text.splitlines()[-2:] == ["--ignore site,paid", "False"]
