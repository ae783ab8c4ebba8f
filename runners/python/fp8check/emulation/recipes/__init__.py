"""One module for each kind of scaling: how its tensors are laid out, cast and read back."""
