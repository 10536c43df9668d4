"""The error that users can fix themselves."""


class InputError(ValueError):
    """A bad file, flag or message. Its text gives the cause and the remedy."""
