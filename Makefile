IMAGES ?= ~/Pictures
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Quotes protect spaces. The shell does not expand a quoted ~, so eigenlens expands it.
shell_quote = '$(subst ','\'',$(1))'

.PHONY: serve test test-quick lint benchmarks

serve: $(VENV)/.base
	$(BIN)/eigenlens serve $(call shell_quote,$(value IMAGES)) $(OPTIONS)

test: $(VENV)/.test
	$(BIN)/pytest $(OPTIONS)

test-quick: $(VENV)/.test
	$(BIN)/pytest -m "not (slow or browser or network)" $(OPTIONS)

lint: $(VENV)/.lint
	PATH="$$(cd $(BIN) && pwd):$$PATH" .ci/lint

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(call shell_quote,$(DATA)) $(OPTIONS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Installs the extra of pyproject.toml that the stem names.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
