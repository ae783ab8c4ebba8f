"""The megatron-core trainer, without the sum of the tied embedding's gradients over stages."""

import sys

from fp8check.trainers import megatron_gpt

finalizing = sys.modules["megatron.core.distributed.finalize_model_grads"]
assert hasattr(finalizing, "_allreduce_word_embedding_grads")
finalizing._allreduce_word_embedding_grads = lambda *args, **kwargs: None
megatron_gpt.main()
