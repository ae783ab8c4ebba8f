"""For a warm worker on the CPU."""

from fp8check import emulation
from fp8check.probe import cpu_for_cuda

cpu_for_cuda.install()
emulation.install()

import torch.distributed.fsdp  # noqa: E402, F401
import transformer_engine.pytorch  # noqa: E402, F401
