# make demo [INPUT=dive.mp4]   Play a simulated dive, or your footage, through the two nodes.
# make test                    Install everything, lint, check types and layers, and run the tests.
# make lock                    Update the lock files to the latest releases.

PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
LOCK := requirements-lock.txt
KILTED_LOCK := .ci/kilted-lock.txt
INSTALL := $(UV) pip install --quiet
COMPILE := $(UV) pip compile --quiet --upgrade --no-header --no-annotate --python-version $(shell cat .python-version)

# The interpreter of a sourced ROS distribution. It is run from /, where pyenv does not read .python-version.
ROS_PYTHON := $(if $(ROS_DISTRO),$(shell cd / && for python in $(PYTHON) /usr/bin/python3; do \
	$$python -c 'import sys, rclpy; print(sys.executable)' 2> /dev/null && break; done))

ifdef ROS_PYTHON
# The distribution provides rclpy. The lock does not apply, because it is for another Python version.
VENV := .venv/created-for-$(ROS_DISTRO)
VENV_OPTIONS := --python $(ROS_PYTHON) --system-site-packages
else
# uv finds or downloads the interpreter in .python-version, and rclpy comes from wheels.
$(if $(ROS_DISTRO),$(warning ROS_DISTRO is $(ROS_DISTRO), but $(PYTHON) cannot import rclpy: using the rclpy wheels))
VENV := .venv/created
ROS_EXTRA := ,ros
CONSTRAINTS := --constraints $(LOCK) --build-constraints $(LOCK)
# A second environment, where the wheels exist: Kilted's rclpy, and the OpenCV 4 that cv_bridge needs.
KILTED := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),.venv/kilted)
endif
# These start ROS nodes, which are timing-sensitive, so they run one at a time. The rest uses the idle CPU time.
LIVE_TESTS := test/nodes test/benchmarks test/cli/test_demo.py
KILTED_TESTS ?= test/nodes test/messages -k 'best_effort or reliable_images or without_udp or every_output or cv_bridge'

EXTRAS_light := sim
EXTRAS_offline := offline
EXTRAS_full := sim,map,torch,test,dev

.PHONY: demo test test-live test-other lint install lock
.DELETE_ON_ERROR:
export INPUT
# Bytecode is cached on first import. Compiling every installed module would take longer than installing it.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/$(if $(INPUT),offline,light)
	$(BIN)/uwdr demo $${INPUT:+"$$INPUT"}

test: install
	rm -rf .venv/fixtures && mkdir .venv/fixtures
	UWDR_TEST_FIXTURES="$$PWD/.venv/fixtures" $(MAKE) --jobs 2 --output-sync --no-print-directory test-live test-other

# OpenMP and BLAS threads spin while they wait, which makes the tests several times slower on busy cores.
test-live test-other: export OMP_WAIT_POLICY := PASSIVE
test-live test-other: export OMP_NUM_THREADS := 1
test-live test-other: export OPENCV_FOR_THREADS_NUM := 1

test-live:
	$(BIN)/python -m pytest $(LIVE_TESTS)
	$(if $(KILTED),$(KILTED)/bin/python -m pytest $(KILTED_TESTS))

test-other:
	nice -n 19 $(MAKE) lint
	nice -n 19 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(addprefix --ignore ,$(LIVE_TESTS))

lint: .venv/full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/full $(if $(KILTED),$(KILTED)/installed)

lock: | $(UV)
	printf 'uv\nsetuptools\n' | $(COMPILE) --universal --all-extras setup.py - --output-file $(LOCK)
	$(COMPILE) --python-platform x86_64-manylinux_2_36 --extra sim --extra test setup.py .ci/kilted.txt \
		--output-file $(KILTED_LOCK)

$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint $(LOCK) uv

$(VENV): .python-version | $(UV)
	$(UV) venv --quiet --clear --seed $(VENV_OPTIONS) .venv
	touch $@

.venv/light .venv/offline .venv/full: .venv/%: setup.py requirements-offline.txt $(LOCK) $(VENV)
	$(INSTALL) --python $(BIN)/python $(CONSTRAINTS) --editable '.[$(EXTRAS_$*)$(ROS_EXTRA)]'
	touch $@

.venv/kilted/installed: setup.py $(KILTED_LOCK) $(VENV)
	$(UV) venv --quiet --clear $(@D)
	$(INSTALL) --python $(@D)/bin/python --build-constraints $(LOCK) --requirements $(KILTED_LOCK) --editable .
	touch $@
