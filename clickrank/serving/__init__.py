"""`Ranker`, and the files, HTTP service and exports that use it."""
