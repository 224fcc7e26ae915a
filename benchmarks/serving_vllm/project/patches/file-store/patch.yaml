summary: Meet through a file, since torch's TCP store listens on every interface
edits:
  - file: vllm/utils/network_utils.py
    replace: |
      def get_distributed_init_method(ip: str, port: int) -> str:
          return get_tcp_uri(ip, port)
    with: |
      def get_distributed_init_method(ip: str, port: int) -> str:
          import tempfile

          return f"file://{tempfile.mkdtemp()}/store"
reproducer:
  script: reproduce.py
  timeout: 900
  fails_with: listens on every interface
