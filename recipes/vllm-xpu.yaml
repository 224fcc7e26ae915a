# yaml-language-server: $schema=../docs/schema/recipe.json
#
# Intel's vLLM for Arc GPUs, with sym_int4 able to run in graph mode.
# docs/shipped-recipes.md says what has and has not been run.
base: intel/llm-scaler-vllm:0.26.0-b2@sha256:52218ad85513ab6686d4c090c83c2bd8c5b02423c63aa4dabd41837fe641fe3b
image: registry.example.com/serving/vllm-xpu # Change this to your own repository.

patches:
  - ../patches/sym-int4-traced-logging

smoke:
  - name: imports
    run: python3 -c "import vllm"
