"""Tells a forward pass from its repeat under activation checkpointing."""

import torch


def is_recomputing() -> bool:
    """A module that runs while autograd does is being recomputed."""
    return torch._C._current_graph_task_id() != -1
