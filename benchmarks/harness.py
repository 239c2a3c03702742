"""What the benchmarks have in common: generated files, measured processes and printed tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import polars as pl

from effselect.reading.generated import ClickGenerator


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    """Resident memory, mapped files included."""
    peak_anonymous_bytes: int
    """Without reclaimable page cache; sampled every 50 ms."""
    output: str


def generated_file(folder: Path, rows: int, fields: int = 39, suffix: str = ".csv") -> Path:
    path = folder / f"generated-{rows}{f'x{fields}' * (fields != 39)}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if suffix == ".csv":
            generator_of(fields).write_csv(partial, rows)
        else:
            pl.scan_csv(generated_file(folder, rows, fields), infer_schema=False).cast({"click": pl.Int8}).sink_parquet(
                partial
            )
        partial.rename(path)
    return path


def generator_of(fields: int) -> ClickGenerator:
    """The Criteo-like fields: a spread of them, all 39, or those and copies of their small ones with no effect."""
    whole = ClickGenerator.criteo_like()
    if fields < len(whole.fields):
        spread = whole.fields[:: -(-len(whole.fields) // fields)]
        return replace(whole, fields=tuple(replace(field, copy_of=None) for field in spread), interactions=())
    small = cycle(field for field in whole.fields if field.values < 20_000)
    more = (replace(next(small), name=f"X{n}", effect=0.0, copy_of=None) for n in range(fields - len(whole.fields)))
    return replace(whole, fields=(*whole.fields, *more))


def split_files(whole: Path, folder: Path) -> list[Path]:
    """The first 80% of the rows, and two tenths."""
    is_csv = whole.suffix == ".csv"
    frame = pl.scan_csv(whole, infer_schema=False) if is_csv else pl.scan_parquet(whole)
    tenth, paths = frame.select(pl.len()).collect().item() // 10, []
    for name, start, length in (("train", 0, 8), ("valid", 8, 1), ("test", 9, 1)):
        paths.append(folder / f"{name}{whole.suffix}")
        part = frame.slice(start * tenth, length * tenth)
        (part.sink_csv if is_csv else part.sink_parquet)(paths[-1])
    return paths


def peer(python: str, files: list[Path], *variants: str, hidden: str = "400,400,400") -> tuple[Measured, dict]:
    measured = measure(python, Path(__file__).with_name("peer_rechub.py"), hidden, *files, *variants)
    return measured, json.loads(measured.output.splitlines()[-1])


def measure(*command: object, cache: Path | None = None) -> Measured:
    """Run a command, by default with an empty encoding cache. Needs Linux's /proc."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        environment = os.environ | {"EFFSELECT_CACHE": str(cache or empty)}
        started, peak, anonymous = time.perf_counter(), 0, 0
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            lines = (line.split() for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
            sizes = {words[0]: int(words[1]) * 1024 for words in lines if words[-1] == "kB"}
            peak = max(peak, sizes.get("VmHWM:", 0))
            anonymous = max(anonymous, sizes.get("RssAnon:", 0) + sizes.get("RssShmem:", 0))
            time.sleep(0.05 if time.perf_counter() - started > 1 else 0.002)
        seconds = time.perf_counter() - started
        output.seek(0)
        if process.returncode:
            sys.exit(output.read())
        return Measured(seconds, peak, anonymous, output.read())


def effselect(*arguments: object, cache: Path | None = None) -> Measured:
    return measure(sys.executable, "-m", "effselect", *arguments, cache=cache)


def select(out: Path, *arguments: object, cache: Path | None = None) -> tuple[Measured, dict]:
    """A run on generated clicks at a new `out`, and its record."""
    measured = effselect("select", *arguments, "--label", "click", "--out", out, cache=cache)
    return measured, json.loads((out / "run.json").read_text())


def print_machine() -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("effselect", "torch", "numba", "polars"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}\n")


def print_table(*rows: list[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
