# `make test PYTHON=python3.15` uses .venv-python3.15, so that two interpreters never share an environment.
VENV := .venv$(if $(filter command,$(origin PYTHON)),-$(notdir $(PYTHON)))
PYTHON ?= python3
BIN := $(VENV)/bin
PROGRAMS ?= .venv-programs
# A dependency without a wheel is an immediate error, not a compilation. The exceptions are pure Python.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all:
INSTALL := $(PIP_INSTALL) --no-binary autograd-gamma,liac-arff,lime,odfpy --editable .
QUICK := $(addprefix tests/,resampling stats result api/test_bad_input.py api/test_limits.py \
  refits/test_resume.py verdict/test_judgement.py verdict/test_candidates.py cli/test_files.py engines/test_choice.py)

.PHONY: manual demo test quick integration lint ui

demo: $(VENV)/installed
	$(BIN)/stability-audit demo

ui: $(VENV)/installed
	$(BIN)/stability-audit ui

test: lint
	$(BIN)/pytest --numprocesses auto --dist loadfile

# The statistics, the verdict, the plan, the file reader, and whole audits that resume and are saved.
quick: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses auto --dist loadfile $(QUICK)

# A real MLflow server with sign-in, PostgreSQL and S3; Firefox; and a Jupyter kernel. It needs micromamba.
integration: $(VENV)/installed-integration $(PROGRAMS)/installed
	PATH="$(abspath $(PROGRAMS))/bin:$$PATH" $(BIN)/pytest tests/integration

manual: $(VENV)/installed-test
	$(BIN)/python -m manual.reference
	$(BIN)/python -m manual

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Without constraints, as a user installs it: a pinned release may have no wheel for a later Python.
$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(INSTALL)
	touch $@

# The stem is a dependency group in pyproject.toml.
$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --group $*
	$(if $(filter test,$*),$(PIP_INSTALL) --constraint constraints.txt --no-deps --group survival)
	touch $@ $(VENV)/installed

$(PROGRAMS)/installed:
	micromamba create --quiet --yes --prefix $(abspath $(PROGRAMS)) --channel conda-forge postgresql=18 seaweedfs=4.18 firefox geckodriver
	touch $@
