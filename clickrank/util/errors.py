"""The error for mistakes that a user can put right."""


class ClickrankError(ValueError):
    """Its message names the cause and the remedy, so commands show it without a traceback."""


class ConflictError(ClickrankError):
    """Somebody else has changed what the caller went by."""
