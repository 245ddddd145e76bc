# For a machine without ROS 2. Each target installs what it needs into .venv, and is safe to run again.
# A robot builds with colcon instead: see docs/install.md.

# Any Python can install uv, which then finds the interpreter that .python-version names.
PYTHON ?= python3
PYTHON_VERSION := $(file < .python-version)
HUMBLE_PYTHON ?= 3.10
UV := .uv/bin/uv
BIN := .venv/bin
# Without --inexact, `make demo` would uninstall what `make test` added.
SYNC := $(UV) sync --quiet --locked --inexact --no-python-downloads --group ros
MESSAGES := .venv/ros/built
# Many containers set this. uv installs no bytecode, so each process would then compile numpy and scipy anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-humble lint bench setup setup-test setup-bench interpreter

demo: setup
	$(BIN)/fruit-perception demo

# By default xdist runs the files with few tests last. They are the slowest, so one worker would then idle.
test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

# The tests that need no ROS, on Humble's Python, numpy, scipy and OpenCV. HUMBLE_PYTHON may be a path.
test-humble: $(UV)
	$(UV) venv --quiet --clear --no-project --no-python-downloads --python $(HUMBLE_PYTHON) .venv-humble
	$(UV) pip install --quiet --python .venv-humble --editable . --requirements config/humble-test-requirements.txt
	.venv-humble/bin/pytest

lint: setup-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports --no-cache

bench:
	bash benchmarks/run.sh

# The sync replaces a .venv of another Python, so the messages are checked after it, in a make of their own.
setup: interpreter
	$(SYNC)
	@$(MAKE) --no-print-directory --silent $(MESSAGES)

setup-test: setup
	$(SYNC) --all-extras --all-groups

setup-bench: setup-test .venv-peer/built

# The locked versions are constraints, so the benchmarks time the libraries that the tests ran on.
.venv-peer/built: $(wildcard benchmarks/peer-*.txt) uv.lock | interpreter
	$(UV) venv --quiet --clear --no-python-downloads .venv-peer
	$(UV) export --quiet --locked --all-extras --no-hashes --no-emit-project --output-file .venv-peer/locked.txt
	$(UV) pip install --quiet --python .venv-peer --editable . --constraints .venv-peer/locked.txt \
		--requirements benchmarks/peer-requirements.txt --excludes benchmarks/peer-excludes.txt
	.venv-peer/bin/python -m benchmarks.peer > /dev/null
	touch $@

interpreter: $(UV)
	@$(UV) python find --quiet --system --no-project --no-python-downloads $(PYTHON_VERSION) > /dev/null 2>&1 || { \
		echo "Python $(PYTHON_VERSION) was not found, and the ROS 2 wheels need it. Install it with" \
			"'$(UV) python install $(PYTHON_VERSION)' or your package manager, then run make again." >&2; \
		exit 1; }

$(UV):
	$(PYTHON) -m venv --clear .uv
	.uv/bin/pip install --quiet uv

$(MESSAGES): $(wildcard msg/* srv/* fruit_perception/messages/fields/*_msgs/* wheels/*.py) \
		CMakeLists.txt package.xml uv.lock
	$(BIN)/python wheels/build.py
	$(BIN)/python -m compileall -q fruit_perception
	touch $@
