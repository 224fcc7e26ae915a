.PHONY: benchmark-findings

benchmark-findings: .venv/.installed-dev
	$(BIN)/python -m benchmarks.findings $(OPTIONS)
