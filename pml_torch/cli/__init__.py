"""The `pml` command."""
