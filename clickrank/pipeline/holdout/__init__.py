"""A published model on a labelled log of the user's own."""
