"""Measures of proposals and segmentations."""
