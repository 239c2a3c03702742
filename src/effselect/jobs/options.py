"""Each command's arguments, put together from the groups of options that its stages declare.

An `Arguments` class is never made. It gives its command's flags, TOML keys and Python signature.
The command gets the options that were given, and `picked` makes each stage's group from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from effselect.compression.options import CompressionOptions
from effselect.models.shape import ModelShape, SizeOptions
from effselect.options import Amount, Place, option
from effselect.profit.options import InteractionOptions
from effselect.reading.options import Data, DataOptions, FileFormatOptions
from effselect.refresh.options import RefreshOptions
from effselect.scoring.options import MethodOptions, ScoringOptions
from effselect.selection.options import SelectionOptions
from effselect.training.options import TrainingOptions


@dataclass(frozen=True, kw_only=True)
class _Config:
    config: Place | None = option(None, "FILE", "A TOML file of options. Those given directly override it.")


@dataclass(frozen=True)
class _OnData(_Config):
    data: Data = option(None, "DATA", "Files, folders or globs.")


@dataclass(frozen=True)
class _Run:
    run: Place | None = option(None, "RUN", "A folder that select, compress or interactions wrote.")


@dataclass(frozen=True)
class _OnRunAndData(_OnData, _Run):
    """Positional fields come from the last base first, so RUN precedes DATA."""


@dataclass(frozen=True, kw_only=True)
class OutOptions:
    HEADING = "Output"

    out: Place | None = option(None, "PATH", "Where to write.")
    overwrite: bool = option(False, "", "Replace another run at --out, once the new one is whole.")


@dataclass(frozen=True, kw_only=True)
class _OutFileOptions(OutOptions):
    HEADING = "Output"

    overwrite: bool = option(False, "", "Replace another kind of file at --out. An input is never replaced.")


@dataclass(frozen=True, kw_only=True)
class HardwareOptions:
    HEADING = "Hardware"

    device: str = option("auto", "NAME", "cpu, cuda or cuda:N; auto is CUDA where there is one.")
    precision: str = option("auto", "NAME", "bf16 or fp32; auto is bf16 where the hardware has it.")


@dataclass(frozen=True, kw_only=True)
class _Training(_OnData, DataOptions, SizeOptions, TrainingOptions, HardwareOptions):
    """What every command that trains takes."""


@dataclass(frozen=True, kw_only=True)
class SelectArguments(OutOptions, SelectionOptions, RefreshOptions, ModelShape, _Training, ScoringOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class CompressArguments(OutOptions, CompressionOptions, RefreshOptions, ModelShape, _Training):
    HEADING = "Compression"

    base: Place | None = option(
        None, "RUN", "Compress this run's model, under its roles and split. DATA is then by default that run's."
    )


@dataclass(frozen=True, kw_only=True)
class InteractionsArguments(OutOptions, InteractionOptions, _Training):
    HEADING = "Search"

    vocabulary: Place | None = option(None, "RUN", "Use only the values that this run kept, with its roles and split.")
    baselines: Sequence[str] = option(("dcn", "deepfm"), "M,M", "Backbones to train beside it, or none.")


@dataclass(frozen=True, kw_only=True)
class GridOptions:
    HEADING = "Comparison"

    methods: Sequence[str] = option(
        (), "M,M", "The methods, as NAME or NAME:OPTION=VALUE. The full model is always included."
    )
    keep: Amount | Sequence[Amount] = option((), "K,K", "The budgets.")
    models: Sequence[str] = option((ModelShape.model,), "M,M", "The backbones.")


@dataclass(frozen=True, kw_only=True)
class CompareArguments(OutOptions, GridOptions, _Training, MethodOptions):
    HEADING = "Comparison"

    seeds: int = option(5, "N", "How many splits, from --seed on.")


@dataclass(frozen=True, kw_only=True)
class StudyArguments(OutOptions, _Training, MethodOptions):
    HEADING = "Study"

    studies: Sequence[str] = option(
        (), "NAME,FILE", "Ready studies, such as table-2, or study files.", by_default="all ready ones"
    )
    models: Sequence[str] = option((), "M,M", "Backbones in place of each study's own.")
    seeds: int = option(3, "N", "How many splits, from --seed on.")


@dataclass(frozen=True, kw_only=True)
class InspectArguments(_OnData, DataOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class EncodeArguments(_OnRunAndData, _OutFileOptions, FileFormatOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class _CarryOptions:
    HEADING = "Output"

    carry: Sequence[str] = option((), "COLUMN[=NAME]", "Columns of DATA to write as they are, such as a request's id.")


@dataclass(frozen=True, kw_only=True)
class PredictArguments(_CarryOptions, EncodeArguments, HardwareOptions):
    HEADING = "Hardware"

    precision: str = option("fp32", "NAME", "fp32, or bf16 for speed at about two correct digits.")


@dataclass(frozen=True, kw_only=True)
class ExportArguments(_OnRunAndData, OutOptions):
    HEADING = "Export"

    to: str | None = option(None, "FORMAT", "bundle, onnx, onnx-hashed, fuxictr or vocabulary.")
    int8: bool = option(False, "", "Store the table in int8, and measure what that costs.")
    valid: Data = option(None, "PATH", "For fuxictr, the validation rows.")
    test: Data = option(None, "PATH", "For fuxictr, the test rows.")


ARGUMENTS: dict[str, type] = {
    "select": SelectArguments,
    "compress": CompressArguments,
    "interactions": InteractionsArguments,
    "compare": CompareArguments,
    "study": StudyArguments,
    "inspect": InspectArguments,
    "encode": EncodeArguments,
    "predict": PredictArguments,
    "export": ExportArguments,
}
