.PHONY: benchmark-findings benchmark-history

benchmark-findings: .venv/.installed-dev
	$(BIN)/python -m benchmarks.findings $(OPTIONS)

benchmark-history: .venv/.installed-dev
	$(BIN)/python -m benchmarks.history $(OPTIONS)
