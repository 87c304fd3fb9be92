"""The steps of a request, what is compiled for one model, and `Ranker`."""
