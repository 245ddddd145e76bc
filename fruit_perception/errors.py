"""The exception for invalid input."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the fix, and is shown to the user unchanged."""
