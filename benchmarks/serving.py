"""A bundle's load time, memory and latency, beside the run's own `predict` and dicts followed by the plain ONNX model.

python benchmarks/serving.py FOLDER --larger DATA --prepare    # trains and exports, once
python benchmarks/serving.py FOLDER
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from harness import generated_file

import effselect
import effselect.serving

MODELS = [f"{data}-{columns}" for data, columns in product(("generated", "movielens"), (8, 32))]
REQUEST_ROWS = 500
LOADING = """
import sys, time
started = time.perf_counter()
import effselect.serving
effselect.serving.load(sys.argv[1])
print(time.perf_counter() - started)
"""
# Growth counts from after the imports. The rows are drawn anew for each call, so that they reach the whole lookup.
SCORING = """
import json, os, random, sys
import effselect.serving
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
rows = [json.loads(line) for line in open(sys.argv[2])]
before = resident()
bundle = effselect.serving.load(sys.argv[1])
for _ in range(int(sys.argv[3]) // 500):
    bundle.predict(random.sample(rows, 500))
print(resident() - before)
"""


def prepare(folder, larger, model):
    name, columns = model.split("-")
    if not (data := folder / f"{name}.parquet").exists():
        if name == "generated":
            rows = pl.read_csv(generated_file(larger, 2_000_000), infer_schema=False, n_rows=400_000)
        else:
            ratings = pl.scan_parquet(larger / "movielens_latest.parquet").tail(1_000_000)
            rows = ratings.select("userId", "movieId", click=pl.col("rating") >= 4).collect()
        rows.write_parquet(data)
    full, codes = folder / f"{model}-full", folder / f"{model}-codes"
    if not full.exists():
        effselect.select(data, label="click", keep="100%", dim=int(columns), epochs=1, out=full)
    if not codes.exists():
        effselect.compress(data, base=full, size="20x", out=codes)
    effselect.export(full, to="onnx", out=f"{full}-onnx")
    for run in (full, codes):
        effselect.export(run, to="bundle", out=f"{run}-bundle")


def rows_and_requests(folder, model):
    """In a request, every second field is that of one row, as a user's are. The others are those of 500 rows."""
    frame = pl.read_parquet(folder / f"{model.split('-')[0]}.parquet").drop("click").cast(pl.String)
    rows, shared = frame.sample(40 * REQUEST_ROWS, seed=0).to_dicts(), frame.columns[::2]
    requests = [
        [row | {name: rows[start][name] for name in shared} for row in rows[start : start + REQUEST_ROWS]]
        for start in range(0, len(rows), REQUEST_ROWS)
    ]
    return rows, requests


def dicts_and_onnx(export, threads):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    record, options = json.loads((export / "run.json").read_bytes()), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(export / "model.onnx", options)
    tables = [
        (field, json.loads((export / record["vocabularies"][field]["file"]).read_bytes()))
        for field in record["onnx"]["inputs"]["rows"]
    ]

    def predict(rows):
        return session.run(None, {"rows": np.array([[ids.get(row[name], 0) for name, ids in tables] for row in rows])})

    return predict


def milliseconds(predict, inputs):
    seconds = []
    for text in map(json.dumps, [*inputs[:3], *inputs]):
        rows = json.loads(text)  # as a server gets them: new strings, which Python has not hashed yet
        started = time.perf_counter()
        predict(rows)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[3:])


def in_process(code, *arguments):
    return float(
        subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True, capture_output=True).stdout
    )


def time_it(folder, model):
    """Requests are timed on one thread, and on as many as each side takes by default."""
    rows, requests = rows_and_requests(folder, model)
    run_row = milliseconds(effselect.load(folder / f"{model}-full", device="cpu").predict, rows[:300])
    plain = [milliseconds(dicts_and_onnx(folder / f"{model}-full-onnx", threads), requests) for threads in (1, 0)]
    print(f"{model}: the run's row {run_row:.3f} ms; dicts and ONNX, a request {plain[0]:.2f} and {plain[1]:.2f} ms")
    for kind in ("full", "codes"):
        path = folder / f"{model}-{kind}-bundle"
        load = statistics.median(in_process(LOADING, path) for _ in range(5))
        with patch.dict(os.environ, OMP_NUM_THREADS="1"):
            alone = milliseconds(effselect.serving.load(path).predict, requests)
        bundle = effselect.serving.load(path)
        row, request = milliseconds(bundle.predict, rows[:2000]), milliseconds(bundle.predict, requests)
        print(f"  {kind}: load {load:.2f} s; a row {row:.3f} ms; a request {alone:.2f} and {request:.2f} ms")


def weigh_it(folder, model, count):
    lines = folder / f"{model.split('-')[0]}.jsonl"
    pl.read_parquet(lines.with_suffix(".parquet")).sample(100_000, seed=0).write_ndjson(lines)
    for kind in ("full", "codes"):
        path = folder / f"{model}-{kind}-bundle"
        size, grown = sum(file.stat().st_size for file in path.iterdir()), in_process(SCORING, path, lines, count)
        print(f"{model} {kind}: {size / 1e6:.1f} MB of files, grown by {grown / 1e6:.1f} MB after {count:,} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--larger", type=Path, help="holds movielens_latest.parquet")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--memory", type=int, metavar="ROWS", help="measure the growth after so many rows instead")
    arguments = parser.parse_args()
    for model in arguments.models:
        if arguments.prepare:
            arguments.folder.mkdir(parents=True, exist_ok=True)
            prepare(arguments.folder, arguments.larger, model)
        elif arguments.memory:
            weigh_it(arguments.folder, model, arguments.memory)
        else:
            time_it(arguments.folder, model)
