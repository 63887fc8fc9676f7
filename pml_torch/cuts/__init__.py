"""Parametric min-cut on any graph."""
