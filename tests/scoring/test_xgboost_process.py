"""XGBoost runs apart from PyTorch, whose OpenMP library clashes with its own on macOS."""

import sys

import pytest
from planted import main_effects, quick_trainer

from effselect.scoring.methods import score
from effselect.scoring.options import ScoringOptions


def test_xgboost_is_imported_only_where_pytorch_is_not(tmp_path, monkeypatch):
    (tmp_path / "xgboost.py").write_text("import sys\nsys.exit(f'has torch: {\"torch\" in sys.modules}')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "xgboost", raising=False)
    with pytest.raises(ChildProcessError, match="XGBoost ended with status 1: has torch: False"):
        score(main_effects(300)[0], ScoringOptions(method="xgboost"), quick_trainer())
