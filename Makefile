PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# PyGObject compiles against system libraries, so its extra is installed only where they are.
ARAVIS := $(shell pkg-config --exists gobject-introspection-1.0 cairo 2>/dev/null && echo ,aravis)

.PHONY: demo test lint acceptance

demo: $(INSTALLED)
	$(BIN)/cell demo $(ARGS)

# Three workers on two cores, because many tests wait on emulators in real time.
test: lint
	$(BIN)/pytest -n 3 --dist worksteal --durations 15 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: $(INSTALLED)
	$(BIN)/pytest -m acceptance -s $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,dev$(ARAVIS)]'
	touch $@
