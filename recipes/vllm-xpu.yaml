# yaml-language-server: $schema=../docs/schema/recipe.json
#
# Intel's vLLM for Arc GPUs, with sym_int4 able to run in graph mode.
# docs/shipped-recipes.md says what has and has not been run.
base: intel/llm-scaler-vllm:0.26.0-b2@sha256:52218ad85513ab6686d4c090c83c2bd8c5b02423c63aa4dabd41837fe641fe3b
image: registry.example.com/serving/vllm-xpu # Change this to your own repository.

patches:
  - ../patches/sym-int4-traced-logging

config:
  workdir: / # The image's own holds vLLM's source, which a child process must not import.

# The profiles keep the image's entrypoint, which sources oneAPI and oneCCL.
# The model is an example; put yours in both profiles.
profiles:
  eager: &xpu
    args: >-
      Qwen/Qwen3-8B --quantization sym_int4 --dtype float16 --max-model-len 32768
      --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3 --enforce-eager
    env: {VLLM_XPU_ENABLE_XPU_GRAPH: 0, VLLM_WORKER_MULTIPROC_METHOD: spawn}
    devices: [/dev/dri]
    gpu_resource: gpu.intel.com/xe # In a cluster, this brings /dev/dri.
    # oneCCL, which runs even on one card, reads these links and calls pidfd_getfd.
    mounts: ["/dev/dri/by-path:/dev/dri/by-path:ro", "huggingface:/root/.cache/huggingface"]
    cap_add: [SYS_PTRACE]
    shm: 32g
    ready_timeout: 900 # Graph mode is reported to answer /health after three to four minutes.
  graph:
    <<: *xpu
    args: >-
      Qwen/Qwen3-8B --quantization sym_int4 --dtype float16 --max-model-len 32768
      --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3
    env: {VLLM_XPU_ENABLE_XPU_GRAPH: 1, VLLM_WORKER_MULTIPROC_METHOD: spawn}

smoke:
  - name: serves eagerly
    serve: eager
    checks: [completion, stream, tool_call]
  - name: serves in graph mode
    serve: graph
    checks:
      - completion
      - stream
      - tool_call: {choice: auto}
      - reasoning
      - needle: {tokens: [29000]} # Add 101000 for a model whose context allows it.
      - degeneration: {prompts: 450, concurrency: 8}

# For `topstitch compare recipes/vllm-xpu.yaml --baseline eager --candidate graph`.
thresholds:
  min_change_percent: 0
  max_fault_rate: 0
