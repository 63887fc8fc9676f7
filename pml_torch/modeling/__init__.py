"""Every network. Each takes tensors and returns tensors."""
