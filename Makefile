PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	$(BIN)/invdiff demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# torch is pinned to the release that the benchmarks ran on.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	@# The tests compare against its networks. Its own requirements clash with ours, and are not needed for that.
	$(BIN)/pip install --quiet --no-deps pytorchts==0.6.0
	touch $@
