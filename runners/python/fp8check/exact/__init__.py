"""`exact` numerics for a trainer that knows nothing of them: float64 around real FP8 casts."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fp8check.exact import libraries
from fp8check.exact.widening import WidenConstructors, WidenOperators


def widen() -> None:
    """Widens everything that this thread, and autograd on its behalf, does from now on."""
    torch.set_default_dtype(torch.float64)
    torch.compiler.set_stance("force_eager")  # compiled kernels would not pass through the modes
    libraries.install()
    TorchFunctionMode.__enter__(WidenConstructors())  # neither mode is ever left
    TorchDispatchMode.__enter__(WidenOperators())  # type: ignore[no-untyped-call]
