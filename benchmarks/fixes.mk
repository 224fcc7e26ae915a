.PHONY: benchmark-fixes

benchmark-fixes: .venv/.installed-dev
	$(BIN)/python -m benchmarks.fixes $(OPTIONS)
