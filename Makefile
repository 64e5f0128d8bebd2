PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test pytest lint bench browser

demo: $(VENV)/.app
	$(BIN)/morphoscope demo

# A cold mypy keeps one core busy, so the tests start beside it.
test: browser
	@$(MAKE) --no-print-directory -j2 lint pytest

# The tests start hundreds of processes, which should not each compile the source again.
pytest: $(VENV)/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench browser
	$(BIN)/python -m benchmarks $(ONLY)

# A browser on PATH; else Debian's, as root; else Playwright's own.
browser: $(VENV)/.test
	@$(BIN)/python -m tests.browser.chromium \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq \
	     && apt-get install -y -qq chromium chromium-headless-shell \
	     && $(BIN)/python -m tests.browser.chromium; } \
	|| $(BIN)/playwright install chromium

$(VENV)/.app: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable .
	@touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: $(VENV)/.app
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
