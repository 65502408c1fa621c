# Each target does all of its own set-up, given Python 3.10+ and a C compiler.
PYTHON ?= python3
VENV ?= .venv
# For bench-paddle alone: Paddle 1.8.5 and Paddle-Lite have no wheel for anything newer.
OLD_PYTHON ?= python3.7
PADDLES := $(addprefix .peers/paddle-,1.8.5 2.6.2 3.3.1)

BIN := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
NATIVE := $(shell find threadpool ops runtime -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')

# A file's tests stay in one process, for their fixtures, and go in the order of the folders, so the install comes first.
JOBS ?= $(shell nproc)
PYTEST := "$(BIN)/python" -m pytest -n $(JOBS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder
SLOW_SUITES := end_to_end soak threadpool/core ops/test_neon.py runtime/compat/test_clients.py \
	runtime/lower/onnx/test_real_models.py

.PHONY: demo test test-quick test-op sanitize fuzz soak lint docs bench bench-scaling bench-paddle bench-tasks check-all clean
.DELETE_ON_ERROR:

demo: $(VENV)/with-examples
	@"$(BIN)/python" examples/demo.py $(IMAGES)

test: $(VENV)/with-test
	@"$(BIN)/python" benchmarks/models/ppocr_models.py || echo "The tests that need them will be skipped."
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/with-test
	$(PYTEST) -q $(addprefix --ignore=tests/,$(SLOW_SUITES)) $(ARGS)

test-op: $(VENV)/with-test
	"$(BIN)/python" -m pytest -q tests/ops $(addprefix --op=,$(or $(OP),$(error Name the op: make test-op OP=conv))) $(ARGS)

sanitize: $(VENV)/with-fuzz
	PYTHON="$(BIN)/python" .ci/sanitize

fuzz: $(VENV)/with-fuzz
	PYTHON="$(BIN)/python" .ci/fuzz $(ARGS)

soak: $(VENV)/with-test
	@"$(BIN)/python" benchmarks/models/ppocr_models.py || echo "The soak will do without them."
	"$(BIN)/python" tests/soak $(ARGS)

# mypy needs a folder that is really named oarlock.
lint: $(VENV)/with-lint
	"$(BIN)/ruff" check .
	alias=$$(mktemp -d) && trap 'rm -r "$$alias"' EXIT && ln -s "$(CURDIR)" "$$alias/oarlock" && cd "$$alias" && \
	MYPYPATH=oarlock/examples:oarlock/benchmarks/models "$(BIN)/mypy" \
		--config-file oarlock/pyproject.toml --cache-dir oarlock/.mypy_cache \
		oarlock/threadpool oarlock/ops oarlock/runtime oarlock/examples oarlock/benchmarks

docs: $(VENV)/with-docs
	"$(BIN)/python" docs/paddle_ops.py
	"$(BIN)/python" -m mkdocs build

bench: $(VENV)/with-bench
	@"$(BIN)/python" benchmarks/models/race.py $(or $(ARGS),--docs docs/reference)

bench-scaling: $(VENV)/with-bench $(VENV)/with-test
	@"$(BIN)/python" benchmarks/models/scaling.py $(or $(ARGS),--docs docs/reference)

bench-paddle: $(VENV)/with-bench $(PADDLES:=/ready)
	@"$(BIN)/python" benchmarks/models/paddle_race.py $(PADDLES:=/bin/python) $(ARGS)

.peers/paddle-%/ready:
	$(if $(filter 1.%,$*),$(OLD_PYTHON),$(PYTHON)) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --upgrade pip setuptools
	$(@D)/bin/python -m pip install --quiet paddlepaddle==$* $(if $(filter 3.%,$*),,'protobuf<3.21') $(if $(filter 1.%,$*),paddlelite==2.12)
	@touch $@

bench-tasks: $(VENV)/with-bench
	@"$(BIN)/python" -m pytest -q benchmarks/pool/tasks.py $(ARGS)

# Adds what CI leaves out: the slow suites whole, models on the narrower instruction sets, agreement with every peer,
# and longer searches for races, on every supported Python.
check-all: export OARLOCK_TEST_EFFORT = 20
check-all: lint test sanitize $(VENV)/with-bench
	for isa in baseline wide; do OARLOCK_ISA=$$isa "$(BIN)/python" -m pytest tests/end_to_end/test_accuracy.py || exit; done
	"$(BIN)/python" benchmarks/models/race.py --rounds 1
	"$(BIN)/python" benchmarks/models/known_to_run.py --rounds 0
	"$(BIN)/python" benchmarks/pool/native_race.py --rounds 1
	.ci/pythons 3.10 3.11 3.12 3.13 3.14 3.14t

clean:
	rm -rf "$(VENV)" build *.egg-info
	find threadpool ops runtime -name '*.so' -delete

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10+ is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv "$(VENV)"

# Both ways keep their objects in build/, and compile only what an edit reaches. The second is quicker to start.
$(VENV)/built: pyproject.toml setup.py $(NATIVE) | $(VENV)/bin/pip
	@echo "Compiling oarlock. The first time takes a minute or two."
	$(if $(filter pyproject.toml setup.py,$?),$(INSTALL) -e '.[build]',"$(BIN)/python" setup.py --quiet build_ext --inplace)
	@touch $@

# The name resolves to the editable install above, so an extra costs no second build.
$(VENV)/with-%: pyproject.toml | $(VENV)/built
	$(INSTALL) 'oarlock[$*]'
	@touch $@
