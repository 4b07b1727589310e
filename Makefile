PYTHON ?= python3

# Modules are compiled as they are first used, and must then be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs benchmarks clean

# Each job has its own environment, made on first use and remade when the requirements change.
EXTRAS_test = [dev]
EXTRAS_docs = [docs]
EXTRAS_benchmarks = [benchmarks]

.PRECIOUS: .venv-%/installed
.venv-%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".$(EXTRAS_$*)"
	touch $@

demo: .venv-demo/installed
	.venv-demo/bin/python examples/make_table.py build/flats.csv
	.venv-demo/bin/oblong regress build/flats.csv --y rent

# There is a worker on every core already, so BLAS's own threads would only spin.
test: .venv-test/installed
	OPENBLAS_NUM_THREADS=1 .venv-test/bin/pytest --numprocesses auto --dist loadfile

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build --strict

benchmarks: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks

clean:
	rm -rf .venv-* build dist site
