PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all lint lock messages reference screenshots

run: .venv/.installed
	$(BIN)/skillops serve --demo $(ARGS)

PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder
test: .venv/.installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/.installed-dev
	$(PYTEST) $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The secrets that docker-compose.yml requires. Hex, so that they fit in a URL as they are.
.env:
	@umask 077; for name in POSTGRES_PASSWORD REDIS_PASSWORD CLICKHOUSE_PASSWORD SKILLOPS_SECRET_KEY; do \
		echo "$$name=$$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"; done > $@

# Run after changing text that people read, and again after translating what it lists. Needs GNU gettext.
# Guesses from similar messages are dropped, and the order is fixed, so that a diff shows only real changes.
CATALOGUE := dashboards/locale/zh_Hans/LC_MESSAGES/django
messages:
	$(BIN)/python manage.py makemessages -v0 -l zh_Hans --no-location --no-obsolete -i tests -i build $(ARGS)
	msgattrib --clear-fuzzy --empty --clear-previous --sort-output --no-wrap -o $(CATALOGUE).po $(CATALOGUE).po
	sed -i.bak '/^"POT-Creation-Date:/d' $(CATALOGUE).po && rm $(CATALOGUE).po.bak
	msgfmt --check-format -o $(CATALOGUE).mo $(CATALOGUE).po
	@msgattrib --untranslated --no-wrap $(CATALOGUE).po

# Run after changing a route, a command, a setting or an audit action.
reference: .venv/.installed
	$(BIN)/python -m scripts.reference

# Run after changing a page that the README or a guide shows. Needs Chromium and a CJK font.
screenshots: .venv/.installed-dev
	$(BIN)/python -m scripts.screenshots

# Run after changing the dependencies in pyproject.toml.
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock:
	$(COMPILE) --extra dev -o requirements-dev.txt
	$(COMPILE) -c requirements-dev.txt -o requirements.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("SkillOps needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -e .
	@touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -e sdk
	@touch $@
