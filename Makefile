# Needs Python 3.15 or later. ARGS goes to the command: make test ARGS="tests/jobs -x"
# Every command here must also work in Windows' cmd.exe.
VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
EXE := .exe
else
PYTHON ?= python3
BIN := $(VENV)/bin
endif
RUN := "$(BIN)/python" -m
INSTALL := $(RUN) pip install --disable-pip-version-check --constraint constraints.txt --editable
PYTEST := $(RUN) pytest --numprocesses auto --maxprocesses 4 --dist loadfile
SOURCE := $(wildcard $(addsuffix *.py,ncore/ ncore/*/ ncore/*/*/ ncore/*/*/*/ ncore/*/*/*/*/))

.PHONY: run test test-fast bench screenshots lint docs constraints

run: $(VENV)/.warm
	$(RUN) ncore dashboard $(ARGS)

test: $(VENV)/.dev $(VENV)/.warm
	$(PYTEST) $(ARGS)

test-fast: $(VENV)/.dev $(VENV)/.warm
	$(PYTEST) -m "not (browser or slow or benchmark_data)" $(ARGS)

bench: $(VENV)/.dev $(VENV)/.warm
	$(RUN) benchmarks $(ARGS)

screenshots: $(VENV)/.dev $(VENV)/.warm
	$(RUN) benchmarks.screenshots

lint: $(VENV)/.dev
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	"$(BIN)/lint-imports"

docs: $(VENV)/.dev
	$(RUN) zensical build --strict

# Pins the latest release of every package, for every platform.
constraints: $(VENV)/.dev
	$(RUN) uv pip compile pyproject.toml --all-extras --universal --upgrade --quiet --no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

$(BIN)/pip$(EXE):
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 15) or sys.exit('ncore needs Python 3.15 or later. Name one: make run PYTHON=python3.15')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt constraints.txt | $(BIN)/pip$(EXE)
	$(INSTALL) .
	@echo done > $@

$(VENV)/.dev: $(VENV)/.installed
	$(INSTALL) ".[dev]"
	@echo done > $@

$(VENV)/.warm: $(VENV)/.installed $(SOURCE)
	@echo Compiling any kernel that is new or changed.
	$(RUN) ncore.warmup
	@echo done > $@
