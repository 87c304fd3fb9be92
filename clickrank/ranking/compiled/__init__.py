"""The compiled way to scores, for requests. Importing any of its modules may import Numba."""
