BIN := .venv/bin

.PHONY: demo test test-pipelines test-installed live-check rehearse-live-check lint benchmark pins

demo: .venv/ready
	@$(BIN)/tap-bigquery-demo

# Runs of the command share one import of their libraries. CI sets PRELOAD= to start each from nothing.
PRELOAD := 1
test: .venv/ready
	TESTS_PRELOAD=$(PRELOAD) $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-pipelines: .venv/ready
	scripts/setup-pipelines
	$(BIN)/pytest tests/pipelines --pipelines --numprocesses 2 --dist loadfile

test-installed: .venv/ready
	$(BIN)/pytest tests/installed --installed --numprocesses 2 --dist worksteal

# It spends money, so a PROJECT or BUCKET that happens to be in the environment does not count.
given = $(if $(filter command line,$(origin $1)),$($1))

# tests/conftest.py is left out because it stops Google's libraries from finding a machine's own identity.
live-check: .venv/ready
	$(if $(call given,PROJECT),,$(error Usage: make live-check PROJECT=my-project [BUCKET=my-bucket] [CONFIG=config.json]))
	$(BIN)/pytest tests/live --confcutdir=tests/live --verbose --tb=short -W default \
		--live-project='$(call given,PROJECT)' --live-bucket='$(call given,BUCKET)' --live-config='$(call given,CONFIG)'

rehearse-live-check: .venv/ready
	PYTEST_ADDOPTS="--numprocesses 2 $$PYTEST_ADDOPTS" $(BIN)/python scripts/rehearse_live_check.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-benchmarks/ready
	scripts/setup-pipelines
	.venv-benchmarks/bin/python -m benchmarks $(ARGS)

pins: .venv/ready
	.tools/bin/uv pip compile --quiet --upgrade --universal --python-version 3.13 --all-extras --group dev --group benchmarks \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml

.venv/ready: pyproject.toml constraints.txt scripts/setup
	@echo "Setting up .venv ..." >&2
	@scripts/setup
	@touch $@

.venv-benchmarks/ready: pyproject.toml constraints.txt scripts/setup
	@echo "Setting up .venv-benchmarks ..." >&2
	@scripts/setup .venv-benchmarks --group benchmarks
	@touch $@
