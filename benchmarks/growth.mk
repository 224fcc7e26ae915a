.PHONY: benchmark-growth

benchmark-growth: .venv/.installed-dev
	$(BIN)/python -m benchmarks.growth $(OPTIONS)
