PYTHON ?= python3
BIN := .venv/bin
LOWEST_TESTS := test_stored_runs or test_export or select_then_predict or one_message or as_users_save or delta \
	or without_the_training_stack or last_bit \
	or selection_report or one_small_graph or (scores_repeat and (xgboost or forest or rfe))

.PHONY: demo test test-lowest test-peers test-serving lint

demo: .venv/installed
	$(BIN)/effselect demo

test: .venv/installed
	$(BIN)/pytest

# Stored runs, exports, the command line, a report, and what uses each extra. Numba's cache holds one version at a time.
test-lowest: .venv-lowest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/numba .venv-lowest/bin/pytest \
		tests/formats tests/jobs/test_export.py tests/cli/test_commands.py tests/reading tests/runs/test_report.py \
		tests/scoring/test_methods.py tests/jobs/test_hashed_onnx.py tests/serving -k '$(LOWEST_TESTS)'

test-peers: .venv-peers/installed
	.venv-peers/bin/pytest tests/peers/test_peers.py

# The install command is the manual's own, in a new environment.
test-serving: .venv/installed
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/effselect export tests/formats/2/codes --to bundle --out "$$scratch/bundle"; \
	$(PYTHON) -m venv "$$scratch/venv"; \
	PATH="$$scratch/venv/bin:$$PATH" PIP_QUIET=1 sh -ec "$$(grep '^pip install' docs/serving.md)"; \
	"$$scratch/venv/bin/python" -I tests/serving/bare_install.py "$$scratch/bundle"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# FuxiCTR's and TorchRec's own requirements clash with ours, and their layers need none of them.
.venv-peers/installed: pyproject.toml constraints.txt tests/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --constraint constraints.txt --requirement tests/peers/requirements.txt --editable .
	.venv-peers/bin/pip install --quiet --no-deps fuxictr==2.3.10 torchrec==1.8.0
	touch $@

# Each `name>=version` of pyproject.toml becomes `name==version`, so a bound must be a release that exists.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[A-Za-z0-9._-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --no-compile --constraint .venv-lowest/bounds.txt \
		--editable '.[baselines,deltalake,onnx]' hypothesis pandas playwright pyarrow pytest
	touch $@
