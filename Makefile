PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-peers lint

demo: .venv/installed
	$(BIN)/effselect demo

test: .venv/installed
	$(BIN)/pytest

test-peers: .venv-peers/installed
	.venv-peers/bin/pytest tests/peers/test_peers.py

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
