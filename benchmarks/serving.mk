.PHONY: benchmark-serving benchmark-load-generator

benchmark-serving: tools
	$(BIN)/python -m benchmarks.serving_vllm $(STAGES)

benchmark-load-generator: .venv/.installed-dev
	$(BIN)/python -m benchmarks.load_generator $(if $(VLLM),--vllm $(VLLM))
