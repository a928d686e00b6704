PYTHON ?= python3
BIN := .venv/bin
AGAINST_LIBRARIES := $(wildcard tests/encoders/test_timm.py tests/encoders/test_siglip*.py)
WITH_OLDEST := tests/api tests/compat tests/io tests/encoders tests/site/serving/test_serving.py

.PHONY: install photos demo test test-slow test-photos test-oldest lint smoke

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

# For encoders from timm, such as the paper's. The default ones need only `make install`.
# It is an environment of its own, since torchvision must match its build of torch.
photos: .venv-photos/.installed
.venv-photos/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-photos
	grep -v '^torch==' constraints.txt > .venv-photos/constraints.txt
	.venv-photos/bin/pip install --quiet --constraint .venv-photos/constraints.txt --editable ".[photos,serve]"
	touch $@

# timm and transformers alone, which the tests check our own encoders against.
.venv/timm: .venv/.installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target $@ timm==1.0.32 torchvision==0.28.0 \
		transformers==5.27.1 regex sentencepiece
	touch $@

# Each dependency at the lower bound that pyproject.toml gives it.
.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	sed -nE 's/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > .venv-oldest/oldest.txt
	.venv-oldest/bin/pip install --quiet --no-compile --constraint .venv-oldest/oldest.txt \
		--editable ".[serve,heic]" duckdb httpx2 hypothesis polars pytest pytest-xdist zstandard
	touch $@

# Always on the small synthetic cities, whatever lies under data/.
demo: install
	@$(BIN)/python experiments/demo.py
	@echo "To get the puelvis command: source $(BIN)/activate"

# Both scripts, as a user with no data of their own runs them, cut short.
smoke: install
	$(BIN)/python experiments/tune.py --trials 2 --epochs 2 --dim 64
	$(BIN)/python experiments/benchmark_all_cities.py --cities gijon paris --epochs 2

test: install
	$(BIN)/pytest -n 2

test-slow: install
	$(BIN)/pytest -m slow -n 2 --dist loadfile

test-photos: .venv/timm
	PYTHONPATH=$(CURDIR)/.venv/timm $(BIN)/pytest -m encoder $(AGAINST_LIBRARIES)
	$(BIN)/pytest -m "encoder and not slow" $(addprefix --ignore=,$(AGAINST_LIBRARIES))

test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest -n 2 $(WITH_OLDEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
