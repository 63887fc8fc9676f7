"""From pixels to a graph of superpixels."""
