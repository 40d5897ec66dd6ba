PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
LOWEST := .venv-lowest
STANDALONE := .venv-standalone
CONDA ?= micromamba
ALL_CORES := --numprocesses auto --dist worksteal
BUILT := tfc/native/lib/baseline.so

.PHONY: demo test lint generate bench matrix

demo: $(VENV)/.base $(BUILT)
	$(BIN)/tfc run examples/digits.pb examples/digit.png --scale unit --top 3 --labels examples/digit_labels.txt

test: $(VENV)/.test $(BUILT)
	$(BIN)/python -m pytest $(ALL_CORES) $(ARGS)

lint: $(VENV)/.lint $(BUILT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror tfc/native/src/* tests/native/*.c
	$(BIN)/python build_ffi.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	for tool in tools/generate_*.py; do $(BIN)/python $$tool --check || exit 1; done

generate: $(VENV)/.lint $(BUILT)
	for tool in tools/generate_*.py; do $(BIN)/python $$tool || exit 1; done
	$(BIN)/python -m tools.public_api > tests/public_api.txt

bench: $(VENV)/.bench $(BUILT)
	$(BIN)/python -m benchmarks $(ARGS)

# The newest wheel with both kinds of CPU kernels, the oldest supported wheel, the lowest version of
# everything, and conda-forge's library without Python TensorFlow.
matrix: $(VENV)/.test $(BUILT) $(OLDEST)/.ready $(LOWEST)/.ready $(STANDALONE)/lib
	TF_ENABLE_ONEDNN_OPTS=0 $(BIN)/python -m pytest $(ALL_CORES) $(ARGS)
	TF_ENABLE_ONEDNN_OPTS=1 $(BIN)/python -m pytest $(ALL_CORES) $(ARGS)
	$(OLDEST)/bin/python -m pytest $(ALL_CORES) $(ARGS)
	$(LOWEST)/bin/python -m pytest $(ALL_CORES) $(ARGS)
	TFC_LIBRARY=$(abspath $(STANDALONE)) LD_LIBRARY_PATH=$(abspath $(STANDALONE))/lib \
		$(BIN)/python -m pytest $(ALL_CORES) $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.bench $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# The package build brings its own compiler, and writes each _ffi.py and the kernels' libraries.
$(BUILT): build_ffi.py $(wildcard tfc/*/headers/*.h tfc/native/src/*) | $(VENV)/.base
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

# Keras 3.16 cannot read its own weights with the NumPy 1 that this wheel needs.
$(OLDEST)/.ready: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet 'tensorflow-cpu==2.16.*' 'keras<3.16' \
		array-api-strict cffi filelock google-crc32c hypothesis matplotlib pillow psutil pytest \
		pytest-timeout pytest-xdist scikit-learn tqdm webencodings 'ai-edge-litert==2.4.*'
	$(OLDEST)/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

# The lower bounds of pyproject.toml. They go in last, as the wheel itself asks for a newer h5py.
$(LOWEST)/.ready: pyproject.toml
	rm -rf $(LOWEST)
	$(CONDA) create --yes --quiet --prefix $(abspath $(LOWEST)) --channel conda-forge python=3.10 pip
	$(LOWEST)/bin/python -m pip install --quiet 'tensorflow-cpu==2.16.1' 'keras<3.16' 'numpy==1.25.*' \
		array-api-strict hypothesis matplotlib psutil pycparser pytest pytest-timeout pytest-xdist \
		scikit-learn 'ai-edge-litert==2.4.*'
	$(LOWEST)/bin/python -m pip install --quiet --no-deps --editable . \
		$$(sed -n '/^dependencies/,/^audio/p' pyproject.toml | grep -o '[a-z0-9-]*>=[0-9.]*' \
		| grep -v ^tensorflow | sed 's/>=/==/')
	touch $@

$(STANDALONE)/lib:
	$(CONDA) create --yes --quiet --prefix $(abspath $(STANDALONE)) --channel conda-forge 'libtensorflow=*=cpu*'
