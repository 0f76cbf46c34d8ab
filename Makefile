PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
PARALLEL := --numprocesses logical --maxprocesses 4

# The tests start Python hundreds of times, and each would compile the same sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-slow

install: $(INSTALLED)

$(INSTALLED): .python-version pyproject.toml infra/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint infra/constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/disco demo

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest $(PARALLEL) --dist loadfile

test-slow: install
	$(BIN)/pytest $(PARALLEL) --dist worksteal -m slow

.PHONY: install-airflow test-cluster

install-airflow: .venv-airflow/.installed

.venv-airflow/.installed: infra/airflow/requirements.txt .python-version
	$(PYTHON) -m venv --clear .venv-airflow
	.venv-airflow/bin/pip install --no-compile --requirement $<
	@touch $@

test-cluster: install install-airflow
	$(BIN)/pytest -m cluster tests/cluster
