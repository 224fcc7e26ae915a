.PHONY: benchmark

benchmark: tools
	$(BIN)/python -m benchmarks.speed $(OPTIONS)
