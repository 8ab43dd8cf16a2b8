# docs/maintaining.md describes these.
# The tests need CuPy's wheel and NVRTC, but no GPU and none of CUDA's other libraries.
GPU_PYTHON ?= $(BIN)/python ## the interpreter of the gpu-* targets, if another already has CuPy and pytest

CUDA_COMPILER := $(VENV)/cuda-compiler.stamp
CUDA_TOOLKIT := $(VENV)/cuda-toolkit.stamp
ON_GPU = PYTHONPATH=python $(strip $(GPU_PYTHON))

.PHONY: gpu-test gpu-bench gpu-sanitize

test: $(CUDA_COMPILER)
gpu-test gpu-bench gpu-sanitize: $(if $(filter $(BIN)/%,$(GPU_PYTHON)),$(CUDA_TOOLKIT))
gpu-test gpu-sanitize: export MPFAST_NEED_GPU = 1

gpu-test: ## test the CUDA kernels on a GPU
	$(ON_GPU) -m pytest tests/gpu/test_gpu_backend.py -k "real" $(ARGS)

gpu-bench: ## time the CUDA kernels beside the GPU's copy and transfer rates
	$(ON_GPU) benchmarks/gpu.py $(ARGS)

# Without its pool, each of CuPy's arrays is an allocation whose bounds the sanitizer knows.
gpu-sanitize: ## run the tests on a GPU under each tool of compute-sanitizer
	for tool in memcheck racecheck synccheck initcheck; do \
		MPFAST_TEST_NO_POOL=1 PYTHONPATH=python compute-sanitizer --tool $$tool --error-exitcode 1 \
			$(strip $(GPU_PYTHON)) -m pytest tests/gpu/test_gpu_backend.py -k "real" $(ARGS) || exit; \
	done

$(CUDA_COMPILER): $(DEVELOPMENT)
	$(BIN)/pip show --quiet cupy-cuda13x 2>/dev/null || $(PIP_INSTALL) 'cupy-cuda12x>=14' nvidia-cuda-nvrtc-cu12
	@touch $@

$(CUDA_TOOLKIT): $(DEVELOPMENT)
	$(BIN)/pip show --quiet cupy-cuda13x 2>/dev/null || $(PIP_INSTALL) --editable '.[gpu]'
	@touch $@
