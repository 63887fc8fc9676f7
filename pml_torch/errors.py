"""The error that users can act on."""


class InputError(ValueError):
    """A bad file, option or argument. The command line prints its message as one line, with no traceback."""
