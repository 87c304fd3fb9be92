"""What is remembered of items and visitors, in packed arrays, and the kernels over it.

This is the one definition of the activity features: training, `Ranker` and the service all call
`update` and `read`. Importing it imports Numba.
"""
