# Every target sets up what it needs, in $(VENV), at the versions in requirements.lock.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST_PYTHON ?= $(BIN)/python
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo docs quick test test-desktop test-firefox test-windows lint repeat coverage workflows torture sabotage power-cuts soak bench oldest newest lock runtime dev

demo: runtime
	$(BIN)/python examples/checksums.py $(FOLDER)

# The SQLite tests that start no browser and no long run. It needs no system package.
quick: dev
	$(BIN)/python -m pytest -q -n 4 -m "not slow" $(ARGS)

test: dev
	$(BIN)/python -m tests.machine
	$(BIN)/python -m pytest -q -n 4 $(ARGS)

# A program that PyInstaller has frozen, and the manual's Qt program.
test-desktop: dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --group desktop
	$(BIN)/python -m tests.machine desktop
	$(BIN)/python -m pytest -q tests/desktop $(ARGS)

# The dashboard in Firefox. It needs firefox-esr, and takes geckodriver from conda-forge by micromamba.
test-firefox: dev
	test -x $(VENV)-firefox/bin/geckodriver || \
		micromamba create -q -y -p $(abspath $(VENV))-firefox -c conda-forge geckodriver
	GECKODRIVER=$(VENV)-firefox/bin/geckodriver \
		$(BIN)/python -m pytest -q tests/dashboard/in_firefox.py $(ARGS)

# The SQLite tests on Windows CPython, under Wine. It needs Linux on x86-64, micromamba and 2 GB.
test-windows: dev
	$(BIN)/python -m tests.wine $(VENV)-windows -m pytest -q -n 2 -m "not cold_start" $(ARGS)
	$(BIN)/python -m tests.wine $(VENV)-windows -m pytest -q -m cold_start $(ARGS) || \
		test $$? = 5  # ARGS has left none of them.

# The manual as a site with search, in build/site. A broken link fails it.
docs: dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tests 20 times running. Start it for two Pythons at once, and each keeps the other's cores busy.
repeat: dev
	$(BIN)/python -m tests.machine
	for run in $$(seq 20); do \
		echo "Run $$run of 20"; \
		$(BIN)/python -m pytest -q -p no:cacheprovider -n 3 $(ARGS) || exit; \
	done

coverage: dev
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n 4
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

# Many more random workflow programs than `test` runs.
workflows: dev
	WORKFLOW_PROGRAMS=300 $(BIN)/python -m pytest -q -n 2 tests/workflows/test_programs.py $(ARGS)

torture: dev
	$(BIN)/python -m tests.torture --kills 1000 --jobs 500000 $(ARGS)

# Breaks each part of the product in turn, to see the torture run's checker catch it.
sabotage: dev
	$(BIN)/python -m pytest -q -n 2 tests/torture/each_sabotage.py $(ARGS)

# Simulated power cuts: 500 in each workload, and in a control that must lose jobs. It needs Linux.
power-cuts: dev
	$(BIN)/python -m tests.power_cuts.cuts --cuts 500 $(ARGS)

soak: dev
	$(BIN)/python -m tests.torture.soak --minutes 10

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)

# The tests again, on the oldest release of each dependency that pyproject.toml allows.
oldest: dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-oldest
	$(BIN)/uv pip compile --quiet --all-extras --resolution lowest-direct pyproject.toml \
		-o $(VENV)-oldest/oldest.txt >/dev/null
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)-oldest --editable . \
		--group dev --requirements $(VENV)-oldest/oldest.txt
	$(VENV)-oldest/bin/python -m pytest -q -n 4 $(ARGS)

# And on the newest, as `pip install` gives them today. NEWEST_PYTHON picks another interpreter.
newest: dev
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(VENV)-newest
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)-newest --upgrade \
		--editable . --group dev --all-extras --requirements pyproject.toml
	$(VENV)-newest/bin/python -m pytest -q -n 4 $(ARGS)

# Keeps the versions that are locked. `make lock ARGS=--upgrade` moves them to the newest.
lock: dev
	$(BIN)/uv pip compile --quiet $(ARGS) --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml -o requirements.lock

runtime: $(VENV)/.runtime

dev: runtime $(VENV)/.dev

$(VENV)/.runtime: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(PIP) --constraint requirements.lock --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(PIP) --requirement requirements.lock
	@touch $@
