PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PARALLEL := --numprocesses logical --maxprocesses 4

# The tests start Python hundreds of times, and each would compile the same sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-slow

install: $(INSTALLED)

$(INSTALLED): pyproject.toml infra/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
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

.venv-airflow/.installed: infra/airflow/requirements.txt
	$(PYTHON) -m venv --clear .venv-airflow
	.venv-airflow/bin/pip install --no-compile --requirement $<
	@touch $@

test-cluster: install install-airflow
	$(BIN)/pytest -m cluster tests/cluster
