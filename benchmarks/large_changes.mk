.PHONY: benchmark-large-changes

benchmark-large-changes: .venv/.installed-dev
	$(BIN)/python -m benchmarks.large_changes $(OPTIONS)
