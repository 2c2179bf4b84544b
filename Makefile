# Each target does its own set-up, in a virtual environment that it makes.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Outside programs that `make tools` installs come last, so that they shadow nothing.
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: demo test lint tools test-kaldifeat test-install fuzz bench clean

demo: $(VENV)/.core  ## export a small corpus, train, stop and resume
	$(BIN)/shardio demo

test: $(VENV)/.test  ## tests that need an outside program skip without it: see `make tools`
	$(BIN)/pytest -n auto --maxprocesses 4 -rs $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tools: .tools/.done  ## the outside programs that tests compare with; needs micromamba

test-kaldifeat: $(VENV)/.test  ## compiles kaldifeat, which takes minutes
	tools/build_kaldifeat.sh $(BIN)/python
	$(BIN)/pytest tests/features -k kaldifeat

test-install:  ## a wheel and a git URL, each in a clean environment; SPEECH=folder exports that too
	tools/check_install.sh $(PYTHON) $(if $(SPEECH),"$(SPEECH)")

fuzz: $(VENV)/.test  ## hostile input for every parser; ARGS="--seconds 600" goes on longer
	$(BIN)/python tests/fuzz/fuzz.py $(ARGS)

bench: $(VENV)/.bench  ## SPEECH=folder cuts the corpora from real speech; else they are synthetic
	$(BIN)/python -m benchmarks $(if $(SPEECH),--speech "$(SPEECH)") $(ARGS)

clean:
	rm -rf $(VENV) .tools benchmarks/data build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@

.tools/.done:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge "kaldi=*=cpu*" seaweedfs
	touch $@
