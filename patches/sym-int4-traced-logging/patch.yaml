# yaml-language-server: $schema=../../docs/schema/patch.json
summary: Remove two logging calls that stop torch.compile
upstream:
  - https://github.com/intel/llm-scaler/issues/699
  - https://github.com/intel/llm-scaler/pull/700
edits:
  # The two calls in _runtime_quantize_q4_0 run at load time, outside the graph, and stay.
  - file: vllm/model_executor/layers/quantization/sym_int4.py
    remove_call: logger.info_once
    within: SymInt4LinearMethod.apply
    count: 2
# The proposed upstream fix guards the calls and keeps them, so the edit would still match.
# Only the reproducer can tell that the patch is no longer needed.
reproducer:
  script: reproduce.py
  fails_with: logging.Logger method not supported
