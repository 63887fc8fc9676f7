"""The steps from an image to its masks."""
