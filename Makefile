PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export NNCF_CI := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export USE_HUB_KERNELS := 0
export OPTIMUM_BENCHMARK_PYTHON := $(CURDIR)/.venv/peer/bin/python
export PATH := $(PATH):$(CURDIR)/.venv/llama/bin
# Without bytecode, each of the many processes that the tests start would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP = $(BIN)/pip install -q -c constraints.txt

.PHONY: demo test test-slow check gpu-check cpu-check bench generated

demo: .venv/demo.installed
	$(BIN)/infermeter run FacebookAI/roberta-base --task text-classification --random-weights --seq 64 --vs threads=1 --vs attention=eager

# The tests import a small part of what is installed, and compile that as they go.
test: PIP += --no-compile
test: check
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow'
	$(MAKE) cpu-check PYTHON=$(BIN)/python JOBS=2

# The tests that `make test` leaves out.
test-slow: PIP += --no-compile
test-slow: .venv/test.installed .venv/llama.installed .venv/chromium.installed .venv/peer.installed .venv/espeak.installed .venv/triton.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

check: .venv/test.installed .venv/llama.installed .venv/chromium.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These need no virtual environment: PYTHON is any interpreter that has torch, transformers and our dependencies.
# CHECK holds more arguments for the script, such as --only generate.
JOBS ?= 4
gpu-check:
	$(PYTHON) tests/device_check.py --device cuda --jobs $(JOBS) $(CHECK)

cpu-check:
	$(PYTHON) tests/device_check.py --device cpu --jobs $(JOBS) $(CHECK)

# The figures of docs/benchmarks.md. Nothing else may run. PARTS picks some, such as PARTS='gating peers.one_case'.
bench: .venv/test.installed .venv/llama.installed .venv/peer.installed .venv/espeak.installed .venv/triton.installed .venv/olive.installed
	$(BIN)/python benchmarks/all.py $(PARTS)

# The option reference and the JSON Schema, from their declarations.
generated: .venv/demo.installed
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# torch goes first, so that no other package picks its build.
.venv/demo.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) torch
	$(PIP) -e '.[torch,nvidia,report]'
	touch $@

.venv/test.installed: .venv/demo.installed
	$(PIP) -e '.[torch,nvidia,onnx,genai,jax,openvino,iree,report,optimize,diffusers,data,cluster,dev]'
	touch $@

# The tests of servers start a real one, and actionlint checks the GitHub Action. Without them, those tests are skipped.
.venv/llama.installed: | $(BIN)/python
	@if command -v llama-server >/dev/null && command -v actionlint >/dev/null; then touch $@; \
	elif command -v micromamba >/dev/null; then \
		micromamba create -y -q -p $(CURDIR)/.venv/llama -c conda-forge 'llama.cpp=*=cpu*' actionlint && touch $@; \
	else echo "There is no micromamba on the PATH to install llama.cpp and actionlint, so the tests that need them may be skipped."; fi

# optimum-benchmark needs an older transformers. It shares our torch.
.venv/peer.installed: .venv/test.installed
	$(BIN)/python -m venv .venv/peer
	ln -sfn $(CURDIR)/.venv/lib/python*/site-packages/torch $(CURDIR)/.venv/lib/python*/site-packages/torchgen \
		$(CURDIR)/.venv/lib/python*/site-packages/torch-*.dist-info .venv/peer/lib/python*/site-packages/
	.venv/peer/bin/pip install -q optimum-benchmark==0.6.0 transformers==4.57.6
	touch $@

# guidellm is only for a benchmark. It shares our packages, and adds its own beside them.
.venv/guidellm.installed: .venv/test.installed
	$(BIN)/python -m venv .venv/guidellm
	echo $(CURDIR)/.venv/lib/python*/site-packages > "$$(echo .venv/guidellm/lib/python*/site-packages)/shared.pth"
	.venv/guidellm/bin/pip install -q guidellm==0.8.1
	touch $@

# Olive is only for a benchmark. It needs an older transformers, and shares our other packages.
.venv/olive.installed: .venv/test.installed
	$(BIN)/python -m venv .venv/olive
	echo $(CURDIR)/.venv/lib/python*/site-packages > "$$(echo .venv/olive/lib/python*/site-packages)/shared.pth"
	.venv/olive/bin/pip install -q olive-ai==0.13.0 opentelemetry-sdk==1.39.1 requests transformers==4.57.6
	touch $@

# The tests of check run Triton's kernels through its interpreter. It lies apart, or torch's compiler would import it.
.venv/triton.installed: .venv/test.installed
	$(PIP) --no-deps --upgrade --target .venv/triton triton || echo "There is no Triton for this machine, so its tests are skipped."
	touch $@

# The tests of the page open it in Chromium. Without it they are skipped.
.venv/chromium.installed: | $(BIN)/python
	@if command -v chromium || command -v chromium-browser || command -v google-chrome; then touch $@; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium fonts-liberation >/dev/null && touch $@; \
	else echo "There is no Chromium on the PATH, so the page is not tested. Install it with your package manager."; fi

# espeak-ng speaks the clips for the tests of speech models. Without it they are skipped. apt installs one thing at a time.
.venv/espeak.installed: | .venv/chromium.installed
	@if command -v espeak-ng; then touch $@; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends espeak-ng >/dev/null && touch $@; \
	else echo "There is no espeak-ng on the PATH, so speech models are not tested. Install it with your package manager."; fi
