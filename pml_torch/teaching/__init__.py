"""Labelling images with SAM 2.1, for a model to learn from."""
