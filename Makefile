PYTHON ?= python3
BIN := .venv/bin
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
EXTRAS ?= dev,onnxruntime,ncnn,mnn,openvino,mlops
ifdef HAS_GPU
EXTRAS := $(EXTRAS),tensorrt
endif

.PHONY: install demo lint test

install: .venv/.installed

.venv/.installed: setup.py setup.cfg $(wildcard requirements/*.txt)
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 10) <= sys.version_info[:2] <= (3, 12) else \
		"Training needs Python 3.10 to 3.12: run, for example, make PYTHON=python3.12. " \
		"To run bundles alone, see the edge install in docs/deployment.md.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[$(EXTRAS)]"
	@# mmengine brings OpenCV's desktop build, which needs libGL. Both builds share one folder, and the last one wins.
	$(BIN)/pip install --force-reinstall --no-deps \
		"$$($(BIN)/pip list --format=freeze | grep -i '^opencv.python.headless==')"
	touch $@

demo: install
	$(BIN)/python tools/train.py configs/yolov5s_supermarket.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile
