"""Single files and encodings, as arrays."""
