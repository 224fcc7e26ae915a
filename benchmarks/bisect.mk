.PHONY: benchmark-bisect

benchmark-bisect: .venv/.installed-dev
	$(BIN)/python -m benchmarks.bisecting $(OPTIONS)
