"""Join a process group as vLLM's worker does, asking for loopback, and see what listens."""

import sys
from pathlib import Path

import torch.distributed
from vllm.utils.network_utils import get_distributed_init_method

LISTENING = "0A"

meeting_place = get_distributed_init_method("127.0.0.1", 29500)
torch.distributed.init_process_group("gloo", init_method=meeting_place, rank=0, world_size=1)
for table in Path("/proc/net").glob("tcp*"):
    for row in table.read_text().splitlines()[1:]:
        _, local, _, state, *_ = row.split()
        address, port = local.split(":")
        if state == LISTENING and int(address, 16) == 0:
            sys.exit(f"port {int(port, 16)} listens on every interface")
torch.distributed.destroy_process_group()
