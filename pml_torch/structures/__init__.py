"""The values that the steps of the pipeline hand to one another."""
