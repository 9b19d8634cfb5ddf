"""The one error that users are meant to see."""


class LeanTTSError(Exception):
    """A problem that the user can mend. The message names the cause and the cure."""
