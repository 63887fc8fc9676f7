"""Training: the min-loss and one Lightning module a stage."""
