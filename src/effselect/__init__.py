"""Find the feature values that a click model needs, and ship the smaller vocabulary and model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from effselect.errors import DivergedError, EffselectError, GateError, InputError

if TYPE_CHECKING:
    from effselect.jobs.compare import compare
    from effselect.jobs.select import select
    from effselect.runs.run import Comparison, Run, load

__all__ = [
    "Comparison",
    "DivergedError",
    "EffselectError",
    "GateError",
    "InputError",
    "Run",
    "compare",
    "load",
    "select",
]

# Loaded on first use: `effselect --help` waits for neither PyTorch nor Polars.
_HOMES = {
    "Comparison": "runs.run",
    "Run": "runs.run",
    "load": "runs.run",
    "compare": "jobs.compare",
    "select": "jobs.select",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'effselect' has no attribute {name!r}")
    return getattr(import_module(f"effselect.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
