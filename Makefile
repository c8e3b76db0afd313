PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
QUARTO := $(abspath $(VENV))/quarto
export PATH := $(BIN):$(PATH)
export TEXT PAIRS
# Your own Quarto if there is one, or else conda-forge's
WITH_QUARTO := $(if $(shell command -v quarto),,micromamba run -p $(QUARTO))

.PHONY: demo test test-bounds test-models lint check-export export outputs docs bench env quarto

demo: $(VENV)/.core  ## Train on real text (TEXT=path), then on the copy task
	$(BIN)/python examples/demo.py $${TEXT:+"$$TEXT"}

test: env  ## The notebooks, then pytest
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test
	$(BIN)/pytest -q

test-bounds: env  ## The kernels' tests, compiled apart with bounds checks
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(abspath $(VENV))/bounds $(BIN)/pytest -q -k 'not distributed and not cluster'

test-models: env  ## Pretrained BERT and T5 judge our batches (downloads 700 MB; TEXT=path for your own English)
	$(BIN)/pytest -q -s -m models

lint: env
	$(BIN)/ruff check .
	$(BIN)/mypy

check-export: env  ## Fail if fastdata/ is not what the notebooks export
	$(BIN)/python tests/check_export.py

export: env  ## Notebooks to modules, dropping the kernels compiled from the old ones
	$(BIN)/nbdev-export
	find fastdata -name '*.nb[ic]' -delete
	rm -rf $(VENV)/bounds

outputs: export quarto  ## Run the notebooks, store their outputs and remake README.md
	OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore::FutureWarning $(BIN)/nbdev-test --save
	$(BIN)/nbdev-clean
	$(WITH_QUARTO) $(BIN)/nbdev-readme

docs: env quarto  ## The site, in _docs/
	$(WITH_QUARTO) $(BIN)/nbdev-docs

bench: $(VENV)/.bench  ## Beside the peers: TEXT=path [PAIRS=stem of .en and .de files] [JOBS='lm twin']
	$(BIN)/python -m benchmarks "$${TEXT:?name a text, as in make bench TEXT=path}" $${PAIRS:+--pairs "$$PAIRS"} $(JOBS)

env: $(VENV)/.dev  ## The development environment

quarto:
	command -v quarto >/dev/null || test -d $(QUARTO) || micromamba create -y -q -p $(QUARTO) -c conda-forge quarto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: settings.ini | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: settings.ini | $(BIN)/python
	$(BIN)/python -m pip install -q --use-pep517 -e '.[hf,dask,dev]'
	ln -sf nbdev-test $(BIN)/nbdev_test
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install -q -e '.[bench]'
	touch $@
