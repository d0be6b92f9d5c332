PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-floors

demo: .venv/installed
	$(BIN)/invdiff demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests, with the oldest release that pyproject.toml allows of each dependency.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed -En 's/^    "([a-z0-9-]+)(\[.*\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml > .venv-floors/floors.txt
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/floors.txt --editable ".[dev]"
	.venv-floors/bin/pip install --quiet --no-deps pytorchts==0.6.0
	.venv-floors/bin/pytest --numprocesses 2 --dist loadfile

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	@# The tests compare against its networks. Its own requirements clash with ours, and are not needed for that.
	$(BIN)/pip install --quiet --no-deps pytorchts==0.6.0
	touch $@
