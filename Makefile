PYTHON ?= python3
BIN := .venv/bin
PHOTOS := .venv-photos/bin
QUICK := --dim 64 --max-epochs 30

.PHONY: install photos demo test test-slow test-photos lint

install: .venv/.installed
photos: .venv-photos/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The encoder has an environment of its own, since torchvision must match its build of torch.
.venv-photos/.installed: pyproject.toml constraints-photos.txt
	$(PYTHON) -m venv .venv-photos
	$(PHOTOS)/pip install --quiet --constraint constraints-photos.txt --editable ".[photos,dev]"
	touch $@

# Always on the small synthetic cities, whatever lies under data/.
demo: install
	$(BIN)/python experiments/tune.py --samples --trials 4 $(QUICK)
	$(BIN)/python experiments/demo_gallery.py reports/gallery.html $(QUICK)
	$(BIN)/python experiments/benchmark_all_cities.py --samples --workers 2 $(QUICK)
	@echo "Gallery: reports/gallery.html"
	@echo "To get the puelvis command: source $(BIN)/activate"

test: install
	$(BIN)/pytest -n 2

test-slow: install
	$(BIN)/pytest -m slow

test-photos: photos
	$(PHOTOS)/pytest -m encoder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
