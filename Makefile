PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export USE_HUB_KERNELS := 0
export PATH := $(PATH):$(CURDIR)/.venv/llama/bin

.PHONY: demo test generated

demo: .venv/demo.installed
	$(BIN)/infermeter run FacebookAI/roberta-base --task text-classification --batch 1,8 --seq 16,128 --random-weights

test: .venv/test.installed .venv/llama.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadfile

# The option reference and the JSON Schema, from their declarations.
generated: .venv/demo.installed
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# torch goes first, so that no other package picks its build.
.venv/demo.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt torch
	$(BIN)/pip install -q -c constraints.txt -e '.[torch,nvidia,report]'
	touch $@

.venv/test.installed: .venv/demo.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[torch,nvidia,onnx,genai,jax,openvino,iree,report,optimize,diffusers,cluster,dev]'
	touch $@

# The tests of servers start a real one. Without it they are skipped.
.venv/llama.installed: | $(BIN)/python
	@if command -v llama-server >/dev/null; then touch $@; \
	elif command -v micromamba >/dev/null; then \
		micromamba create -y -q -p $(CURDIR)/.venv/llama -c conda-forge 'llama.cpp=*=cpu*' && touch $@; \
	else echo "Neither llama-server nor micromamba is on the PATH, so llama.cpp is not tested."; fi
