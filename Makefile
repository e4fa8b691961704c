# Each target sets up what it needs in $(VENV). For another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
PINNED_PYTHONS = 3.11 3.12

.PHONY: demo test lint setup constraints

demo: $(VENV)/.has-dfs
	$(BIN)/dfs demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All that the tests need, without running them.
setup: $(VENV)/.has-test

# Pin the newest releases that pyproject.toml allows.
constraints: $(VENV)/.has-pip
	$(BIN)/python -m pip install --quiet uv
	echo '# Tested releases, written by `make constraints`. Other Pythons take the newest.' > $(VENV)/pins
	set -e; for python in $(PINNED_PYTHONS); do \
		$(BIN)/uv pip compile pyproject.toml --extra all --group test --group lint \
			--python-version $$python --no-header --no-annotate --quiet > $(VENV)/resolved; \
		echo; sed "s/$$/ ; python_version == '$$python'/" $(VENV)/resolved; \
	done >> $(VENV)/pins
	mv $(VENV)/pins constraints.txt

# pip learnt dependency groups in 25.1.
$(VENV)/.has-pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dfs needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@touch $@

$(VENV)/.has-dfs: $(VENV)/.has-pip pyproject.toml constraints.txt
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-test: $(VENV)/.has-pip pyproject.toml constraints.txt
	$(INSTALL) --editable '.[all]' --group test
	@touch $@ $(VENV)/.has-dfs

# mypy reads the optional libraries' types too.
$(VENV)/.has-lint: $(VENV)/.has-test
	$(INSTALL) --group lint
	@touch $@
