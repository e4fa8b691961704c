# Each target sets up what it needs in $(VENV). For another Python: make test PYTHON=python3.12 VENV=.venv312
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=
# How many processes share the tests. With 0, pytest runs them itself, as a debugger needs.
JOBS ?= auto
CONSTRAINTS ?= constraints.txt
# With UV=uv, that installs in place of pip, and much faster.
UV ?=

BIN = $(VENV)/bin
INSTALLER = $(if $(UV),$(UV) pip install --python $(BIN)/python,$(BIN)/python -m pip install)
INSTALL = $(INSTALLER) --quiet --constraint $(CONSTRAINTS)
PINNED_PYTHONS = 3.11 3.12

.PHONY: demo test lint setup constraints

demo: $(VENV)/.has-dfs
	$(BIN)/dfs demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All that the tests need, without running them.
setup: $(VENV)/.has-test

# Keep the pins that pyproject.toml still allows. To pin the newest: make constraints UPGRADE=1
constraints: $(VENV)/.has-pip
	$(INSTALLER) --quiet uv
	echo '# Tested releases, written by `make constraints`. Other Pythons take the newest.' > $(VENV)/pins
	set -e; for python in $(PINNED_PYTHONS); do \
		sed -n "s/ ; python_version == '$$python'//p" constraints.txt > $(VENV)/resolved; \
		$(BIN)/uv pip compile pyproject.toml --extra all --group test --group lint \
			$(if $(UPGRADE),--upgrade) --python-version $$python --no-header --no-annotate --quiet \
			--output-file $(VENV)/resolved; \
		echo; sed "s/$$/ ; python_version == '$$python'/" $(VENV)/resolved; \
	done >> $(VENV)/pins
	mv $(VENV)/pins constraints.txt

# pip learnt dependency groups in 25.1.
$(VENV)/.has-pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dfs needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(if $(UV),--without-pip) $(VENV)
	$(INSTALLER) --quiet 'pip>=25.1'
	@touch $@

$(VENV)/.has-dfs: $(VENV)/.has-pip pyproject.toml $(CONSTRAINTS)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-test: $(VENV)/.has-pip pyproject.toml $(CONSTRAINTS)
	$(INSTALL) --editable '.[all]' --group test
	@touch $@ $(VENV)/.has-dfs

# mypy reads the optional libraries' types too.
$(VENV)/.has-lint: $(VENV)/.has-test
	$(INSTALL) --group lint
	@touch $@
