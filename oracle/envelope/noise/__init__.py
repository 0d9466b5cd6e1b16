"""The noise model: how far a right kernel really strays, where the worst case is too loose.

The reference runs in float64 once with no rounding, which gives the centre, and eight times with
random ones. `model` says where those go, `pieces` and `loops` run it with the `steps` of one of the
`libraries`, and `spread` judges a result by what comes out. `runs` joins them.
"""
