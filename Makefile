# Each target makes the virtual environment that it needs. Python 3.11 or later is required.
# An environment keeps the Python that made it: `make clean` before you name another.
PYTHON ?= python3
BUILD := pyproject.toml setup.py $(shell find streampca -name '*.[ch]')

# uv takes a third of pip's time, but does not read pip's settings, such as a mirror.
INSTALLER ?= pip
install_pip = $1/bin/python -m pip install --quiet
install_uv = $(install_pip) uv && $1/bin/uv pip install --quiet --python $1 --compile-bytecode

.PHONY: demo test test-hosts test-windows test-arm test-lowest test-tools lint bench clean

demo: .venv-demo/ready
	.venv-demo/bin/streampca demo
	@echo "To type streampca commands in this shell, first run: source .venv-demo/bin/activate"

# The tests start many processes, each of which would compile the package if Python may not cache it.
test: .venv-test/ready
	.venv-test/bin/python -m compileall -q streampca benchmarks
	.venv-test/bin/python -m pytest -n auto --dist loadfile $(ARGS)

# A scheduler and three workers, each in a network namespace of its own.
test-hosts: .venv-test/ready
	tests/hosts/run .venv-test/bin/python $(ARGS)

# A part of the tests, with Windows' Python under Wine or with Arm's under QEMU.
test-windows test-arm: test-%: .venv-test/ready
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" tests/foreign/run $* $(ARGS)

# The tests, on the oldest versions of its dependencies that the package allows.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(call install_uv,.venv-lowest) --resolution lowest-direct --editable '.[test]'
	.venv-lowest/bin/python -m pytest -n auto --dist loadfile $(ARGS)

# The tests that open results in scanpy, HyperSpy and faiss, or compare them with xeofs.
# Those are slow to install and to start.
test-tools: .venv-tools/ready
	.venv-tools/bin/python -m pytest tests/test_docs.py tests/formats/cells/test_annotate.py \
		tests/source/test_variables.py $(ARGS)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/mypy --platform win32 --cache-dir .mypy_cache/win32
	.venv-test/bin/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv-* build *.egg-info
	find streampca -name '*.so' -delete

EXTRAS_test := [test,lint]
EXTRAS_tools := [test,tools]
EXTRAS_bench := [bench]

.venv-%/ready: $(BUILD)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streampca needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	$(call install_$(INSTALLER),.venv-$*) --editable '.$(EXTRAS_$*)'
	@touch $@
