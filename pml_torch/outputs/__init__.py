"""The result files of a command, and the folder that holds them."""
