"""What serving a run takes, in words."""

from effselect.runs.record_types import CompressRunRecord, TableRecord, TrainingRecord
from effselect.runs.wording import size_text


def serving_sentences(record: TrainingRecord) -> str:
    """Empty for a run that has no model to serve."""
    if not isinstance(record, TableRecord) or record.row_seconds is None:
        return ""
    sizes, about = record.bytes["selected"], "" if isinstance(record, CompressRunRecord) else "about "
    assert sizes.lookup is not None
    return (
        f"Serving takes about {size_text(sizes.total)}: {about}{size_text(sizes.lookup)} for the lookup from raw "
        f"values to vectors, and {size_text(sizes.total - sizes.lookup)} of dense weights. The latency of one row "
        f"was {1000 * record.row_seconds:.2g} ms here, in PyTorch from its vectors on. "
        "export --to bundle times a raw row as it is served."
    )
