"""Hierarchical segmentation from learned region representations (Isaacs, Shayer and Lindenbaum)."""
