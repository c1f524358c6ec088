PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip install --quiet --disable-pip-version-check --no-warn-conflicts
INSTALLED := .venv/.installed-$(EXTRAS)

.PHONY: install run test test-all lint wheel docs bench

install: $(INSTALLED)  ## Create .venv and install tsgen in it

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALLER) -c constraints.txt -e ".[$(EXTRAS)]"
	$(if $(findstring mujoco,$(EXTRAS)),$(INSTALLER) --no-deps dm-control)
	$(if $(findstring slurm,$(EXTRAS)),$(INSTALLER) --upgrade cloudpickle)
	touch $@

run: install  ## Train GT-GAN on Sines with half the steps dropped, and score it
	$(BIN)/python -m tsgen.train model=gtgan data=sines drop=0.5 budget=2min

test: install  ## Run the quick tests; set TSGEN_DATA to include those on real data
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-all: install  ## Run every test, as CI does
	$(BIN)/pytest -n 2 --dist worksteal

lint: install  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel:  ## Build the wheel, and test it in a new environment
	.ci/check-wheel

docs: install  ## Generate docs/api.md from the docstrings
	$(BIN)/python docs/generate_api.py

bench: install  ## Rerun the benchmarks that the docs embed, and update their output; needs TSGEN_DATA
	$(BIN)/python benchmarks/update_docs.py
