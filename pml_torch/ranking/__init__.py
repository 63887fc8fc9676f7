"""Scoring and ordering of candidate masks."""
