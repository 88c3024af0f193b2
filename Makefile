PYTHON ?= python3
BIN := .venv/bin
BASE := .venv/installed-base
INSTALLED := .venv/installed
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# PyGObject compiles against system libraries, so its extra is installed only where they are.
ARAVIS := $(shell pkg-config --exists gobject-introspection-1.0 cairo 2>/dev/null && echo ,aravis)

# Container images often set it, and every process that a test starts would then compile for seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install install-all test pytest lint acceptance reference demo-models

demo: $(BASE)
	$(BIN)/cell demo $(ARGS)

# Enough for everything but training and the tests.
install: $(BASE)

install-all: $(INSTALLED)

# Side by side, since the linters use only one core.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# Three workers on two cores, because many tests wait on emulators in real time.
pytest: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist worksteal --durations 15 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: $(INSTALLED)
	$(BIN)/pytest -m acceptance -s $(ARGS)

# The tables of keys in docs/settings.md and docs/recipes.md.
reference: $(INSTALLED)
	$(BIN)/python -m tests.release.reference

# The demo's committed heads and graphs: from BUNDLE, or else traced again from the present heads.
demo-models: $(INSTALLED)
	$(BIN)/python -m tests.release.demo_models $(BUNDLE)

# Python compiles what it imports, which is a small share of what pip would.
$(BASE): pyproject.toml constraints.txt | $(BIN)/pip
	@echo 'Installing into .venv, without torch. The first time, that is under 1 GB.'
	$(PIP_INSTALL) --no-compile --editable .
	touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo 'Installing into .venv, with torch and the test tools. The first time, that is 6.5 GB.'
	$(PIP_INSTALL) --editable '.[train,dev$(ARAVIS)]'
	touch $@ $(BASE)

# Checked first: a .venv made by the wrong Python would outlast the next try with the right one.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' || \
		{ echo 'This needs Python 3.11 or 3.12. Name one: make demo PYTHON=python3.12' >&2; exit 2; }
	$(PYTHON) -m venv .venv
