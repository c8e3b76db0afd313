PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
QUARTO := $(abspath $(VENV))/quarto
NEW_TOKENIZERS := $(abspath $(VENV))/tokenizers-1
export PATH := $(BIN):$(PATH)
export TEXT PAIRS
export HF_HUB_DISABLE_TELEMETRY := 1
# Your own Quarto if there is one, or else conda-forge's
WITH_QUARTO := $(if $(shell command -v quarto),,micromamba run -p $(QUARTO))

.PHONY: demo test test-bounds test-models test-engines test-tokenizers-1 lint check-export export outputs docs bench env quarto seaweedfs

demo: $(VENV)/.core  ## Train on real text (TEXT=path), then on the copy task
	$(BIN)/python examples/demo.py $${TEXT:+"$$TEXT"}

test: env seaweedfs  ## The notebooks, then pytest
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test-bounds: env  ## The kernels' tests, compiled apart with bounds checks
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(abspath $(VENV))/bounds $(BIN)/pytest -q -n auto --maxprocesses 4 \
	    --dist worksteal -k 'not distributed and not cluster'

test-models: env  ## Pretrained models judge our batches, and the manual's slow cells run (downloads 2 GB)
	$(BIN)/nbdev-test --flags models nbs/tutorials
	$(BIN)/nbdev-test --flags models nbs/guides
	$(BIN)/pytest -q -s -m models

test-engines: env  ## The fast tokenizing engines on every code point (TEXT=path adds your own text)
	$(BIN)/pytest -q -n auto -m proof

test-tokenizers-1: env $(NEW_TOKENIZERS)/.ready  ## tokenizers 1.0, which cannot be installed beside transformers
	rm -rf $(NEW_TOKENIZERS)/cases
	$(BIN)/python tests/check_tokenizers_1.py write $(NEW_TOKENIZERS)/cases
	$(NEW_TOKENIZERS)/bin/python tests/check_tokenizers_1.py check $(NEW_TOKENIZERS)/cases
	$(BIN)/python tests/check_tokenizers_1.py reopen $(NEW_TOKENIZERS)/cases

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
	OMP_NUM_THREADS=1 TQDM_DISABLE=1 PYTHONWARNINGS=ignore::FutureWarning $(BIN)/nbdev-test --save --flags models
	$(BIN)/nbdev-clean
	$(WITH_QUARTO) $(BIN)/nbdev-readme

docs: env quarto  ## The site, in _docs/
	$(WITH_QUARTO) $(BIN)/nbdev-docs

bench: export TOKENIZERS_1 := $(NEW_TOKENIZERS)/bin/python
bench: seaweedfs $(VENV)/.bench $(NEW_TOKENIZERS)/.ready  ## Beside the peers: TEXT=path [PAIRS=stem of .en and .de files] [JOBS='lm twin']
	$(BIN)/python -m benchmarks "$${TEXT:?name a text, as in make bench TEXT=path}" $${PAIRS:+--pairs "$$PAIRS"} $(JOBS)

env: $(VENV)/.dev  ## The development environment

quarto:
	command -v quarto >/dev/null || test -d $(QUARTO) || micromamba create -y -q -p $(QUARTO) -c conda-forge quarto

seaweedfs: env  ## The S3 server that the tests of object storage start. Without micromamba they are skipped.
	if ! command -v weed >/dev/null && command -v micromamba >/dev/null; then \
	    micromamba create -y -q -p $(abspath $(VENV))/seaweedfs -c conda-forge seaweedfs && \
	    ln -sf ../seaweedfs/bin/weed $(BIN)/weed; fi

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

# Tokenizing needs neither torch nor fastai, so this environment goes without them
$(NEW_TOKENIZERS)/.ready: settings.ini
	$(PYTHON) -m venv $(NEW_TOKENIZERS)
	$(NEW_TOKENIZERS)/bin/python -m pip install -q 'tokenizers>=1,<2' numpy numba pandas pyarrow fsspec filelock \
	    platformdirs tqdm xxhash loky fasttransform
	$(NEW_TOKENIZERS)/bin/python -m pip install -q --no-deps -e .
	touch $@
