"""Opening a run that predicts, whichever command wrote it."""

from pathlib import Path

from effselect.errors import require
from effselect.options import Place
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.record import PREDICTING_KINDS
from effselect.runs.result import snapshot_of
from effselect.runs.run import Run
from effselect.runs.wording import joined


def load(path: Place, *, device: str = "auto", precision: str = "fp32") -> Run:
    """Open the run at `path`. In fp32, the hardware and a row's neighbours change only its last digits."""
    return opened(Path(path), device=device, precision=precision)


def opened(place: Place, *, device: str = "auto", precision: str = "fp32") -> Run:
    """As `load`, but a run that is given stands for itself, and not for whatever its folder holds by now."""
    snapshot = snapshot_of(place)
    kind = snapshot.record["kind"]
    require(
        kind in PREDICTING_KINDS,
        f"{snapshot.path} was written by {kind}. Name a folder written by {joined(PREDICTING_KINDS, 'or')}.",
    )
    return (CompressedRun if kind in CompressedRun.KINDS else Run)(snapshot, device=device, precision=precision)
