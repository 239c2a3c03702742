"""Find the feature values that a click model needs, and ship the smaller vocabulary and model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from effselect import forks  # noqa: F401  # it must see a fork that comes before the first call
from effselect.errors import DivergedError, EffselectError, GateError, InputError

if TYPE_CHECKING:
    from effselect.experiments.compare import compare
    from effselect.experiments.study import study
    from effselect.jobs.compress import compress
    from effselect.jobs.compress_model import compress_model
    from effselect.jobs.export import export
    from effselect.jobs.inspect import Inspection, inspect
    from effselect.jobs.interactions import interactions
    from effselect.jobs.own_model.result import CompressedModel
    from effselect.jobs.score_model import ModelScores, score_model
    from effselect.jobs.select import select
    from effselect.jobs.shrink import id_maps, load_shrunk, save_shrunk, shrink, table_bytes, without_id_maps
    from effselect.runs.diff import diff
    from effselect.runs.loading import load
    from effselect.runs.run import Comparison, Run

__all__ = [
    "Comparison",
    "CompressedModel",
    "DivergedError",
    "EffselectError",
    "GateError",
    "InputError",
    "Inspection",
    "ModelScores",
    "Run",
    "compare",
    "compress",
    "compress_model",
    "diff",
    "export",
    "id_maps",
    "inspect",
    "interactions",
    "load",
    "load_shrunk",
    "save_shrunk",
    "score_model",
    "select",
    "shrink",
    "study",
    "table_bytes",
    "without_id_maps",
]

# Loaded on first use: `effselect --help` waits for neither PyTorch nor Polars.
_HOMES = {
    "CompressedModel": "jobs.own_model.result",
    "compress_model": "jobs.compress_model",
    "ModelScores": "jobs.score_model",
    "score_model": "jobs.score_model",
    "id_maps": "jobs.shrink",
    "load_shrunk": "jobs.shrink",
    "save_shrunk": "jobs.shrink",
    "shrink": "jobs.shrink",
    "table_bytes": "jobs.shrink",
    "without_id_maps": "jobs.shrink",
    "diff": "runs.diff",
    "export": "jobs.export",
    "Comparison": "runs.run",
    "Run": "runs.run",
    "load": "runs.loading",
    "compare": "experiments.compare",
    "compress": "jobs.compress",
    "Inspection": "jobs.inspect",
    "inspect": "jobs.inspect",
    "interactions": "jobs.interactions",
    "study": "experiments.study",
    "select": "jobs.select",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'effselect' has no attribute {name!r}")
    return getattr(import_module(f"effselect.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
