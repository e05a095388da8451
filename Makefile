# Each target does its own set-up: uv creates .venv on the Python that .python-version names, and
# installs the versions that constraints.txt lists.
VENV ?= .venv
BIN := $(VENV)/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(VENV) --constraint constraints.txt
# Their metadata needs a build, so constraints.txt cannot list them.
COMPILED := torch-cluster==1.6.3 torch-scatter==2.1.2
CHECK_COMPILED := import gda, torch, torch_cluster, torch_scatter; \
	x = torch.rand(4, 2, device='cuda' if torch.cuda.is_available() else 'cpu'); \
	torch_scatter.scatter_max(x, torch_cluster.knn(x, x, 1)[1], 0)
LOCKED_EXTRAS := ann bench build export heic lint test text

.PHONY: demo test test-quick lint bench compiled lock upgrade

demo: $(VENV)/.has-core
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-ann $(VENV)/.has-export $(VENV)/.has-heic $(VENV)/.has-test
	$(BIN)/python -m pytest $(ARGS)

test-quick:
	$(MAKE) test ARGS='tests -m "not slow" $(ARGS)'

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m bench $(ARGS)

# They build against the installed torch, in about 10 minutes, and uv caches the wheels. A wheel
# built for another torch, or without CUDA on a GPU machine, fails the check and is built again.
compiled: $(VENV)/.has-build
	export PATH="$(abspath $(BIN)):$$PATH"; \
	python -c "import torch; exit(torch.cuda.is_available())" && export FORCE_ONLY_CPU=1; \
	$(INSTALL) --no-build-isolation $(COMPILED) && python -c "$(CHECK_COMPILED)" \
	|| { $(INSTALL) --no-build-isolation --no-cache --reinstall --no-deps $(COMPILED) \
	     && python -c "$(CHECK_COMPILED)"; } \
	|| { $(UV) pip uninstall --python $(VENV) $(COMPILED); \
	     echo "The build failed: it needs a C++ compiler, and the CUDA toolkit for a GPU."; false; }

# Update constraints.txt after a change to setup.cfg, keeping the versions that still fit.
lock: $(UV)
	$(UV) pip compile setup.cfg $(addprefix --extra ,$(LOCKED_EXTRAS)) --universal --quiet \
	    --no-annotate --custom-compile-command "make upgrade" --output-file constraints.txt $(ARGS)

upgrade:
	$(MAKE) lock ARGS=--upgrade
	$(MAKE) test

$(UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet --constraint constraints.txt uv

$(VENV)/.has-python: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed $(VENV)
	touch $@

$(VENV)/.has-core: $(VENV)/.has-python setup.cfg constraints.txt
	@echo "Installing into $(VENV); the first time downloads about 3 GB."
	$(INSTALL) --compile-bytecode --editable .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-core
	$(INSTALL) --editable ".[$*]"
	touch $@
