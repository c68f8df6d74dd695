PYTHON ?= python3
BIN := .venv/bin

# Jetson has its own TensorRT, outside pip. Elsewhere the wheel must suit the driver's CUDA version.
ifneq ($(wildcard /etc/nv_tegra_release),)
VENV_FLAGS := --system-site-packages
GPU_EXTRA ?= jetson
else
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU_EXTRA ?= $(if $(DRIVER_CUDA),$(if $(filter 12,$(DRIVER_CUDA)),tensorrt-cu12,tensorrt))
endif

# OpenCV's usual wheel needs libGL, which servers lack. Its headless one does all but the preview window.
define install
	$(BIN)/python -m pip install --quiet --editable ".$(if $(strip $1),[$(subst $() ,$(comma),$(strip $1))])"
	$(BIN)/python -c "import cv2" 2>/dev/null || \
		$(BIN)/python -m pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
endef
comma := ,

.PHONY: demo test quick lint

demo: .venv/.demo
	$(BIN)/vision-trt demo --overwrite

test: .venv/.test
	$(BIN)/pytest $(ARGS)

quick: .venv/.test
	$(BIN)/pytest -m "not slow" $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV_FLAGS) .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(call install,$(GPU_EXTRA))

.venv/.test: pyproject.toml | $(BIN)/pip
	$(call install,dev $(GPU_EXTRA))
