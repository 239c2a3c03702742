import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EFFSELECT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def samples():
    if "EFFSELECT_DATA" not in os.environ:
        pytest.skip("EFFSELECT_DATA does not name the folder of real samples")
    return Path(os.environ["EFFSELECT_DATA"])


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes under a name, and returns the path."""

    def write(content, name="clicks.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def nothing_smaller_holds(monkeypatch):
    """Makes the search of `compress` end without a plan."""
    from effselect.compression.search import Outcome
    from effselect.selection.gate import Gate

    def compressed(problem, options, pack):
        return Outcome(None, None, Gate(problem.full, problem.full_bytes, problem.judging, 0.001).full.verdict, [])

    monkeypatch.setattr("effselect.jobs.compress_job.compressed", compressed)
