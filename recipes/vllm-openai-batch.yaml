# Batch serving on one NVIDIA GPU with FP4 support. `topstitch sweep` tries the grid:
#
#   topstitch sweep recipes/vllm-openai-batch.yaml --concurrency 32,64,128,256,512
#
# This recipe has not been run on a GPU, and its base's digest comes from public reports.
base: vllm/vllm-openai:v0.25.1@sha256:e4f88a835143cd22aee2397a26ec6bb80b3a4a6fe0c882bcbc63822904766089
image: registry.example.com/serving/vllm-openai-batch
platforms: [linux/amd64]
profiles:
  batch:
    args: >-
      nvidia/Qwen3-30B-A3B-FP4 --revision 2538ded2a4edb247b4d2b4a8ba24e44bd4c017c3
      --kv-cache-dtype fp8 --max-model-len 32768
      --max-num-seqs 256 --max-num-batched-tokens 8192
      --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3
    gpus: 1
    ipc: host
    mounts: ["huggingface:/root/.cache/huggingface"]
    ready_timeout: 1800
    grid:
      --max-num-seqs: [64, 256, 512]
      --max-num-batched-tokens: [8192, 32768]
smoke:
  - name: serves
    serve: batch
    checks:
      - completion
      - stream
      - tool_call: {choice: auto}
      - reasoning
      - needle: {tokens: [29000]}
      - degeneration: {prompts: 1500, concurrency: 128}
thresholds:
  min_change_percent: -5
  max_fault_rate: 0
