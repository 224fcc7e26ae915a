# `make benchmark-serving` copies this project, and puts the base and the registry in.
base: oci:../base:0.26.0
image: oci:../published
patches: [../patches/file-store]
profiles:
  cpu:
    args: >-
      /model --served-model-name smol --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac
      --max-model-len 2048 --dtype bfloat16 --enforce-eager --max-num-seqs 8
      --enable-auto-tool-choice --tool-call-parser hermes
    # A separate worker makes the engine spin on a second core, which the load generator needs.
    env: {VLLM_ENABLE_V1_MULTIPROCESSING: 0}
    shm: 1g
    ready_timeout: 1200
    grid: {--max-num-seqs: [1, 8]}
smoke:
  - name: serves
    serve: cpu
    checks:
      - completion
      - stream
      - tool_call: {max_tokens: 64}
      - needle: {tokens: 300, depths: 0.5, max_tokens: 16}
      - degeneration: {prompts: 16, concurrency: 8, max_tokens: 24}
