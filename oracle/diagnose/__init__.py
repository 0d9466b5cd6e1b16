"""Shrinks a failing case, tells its fault from others, and explains it.

`findings` drives the rest. `explain` lists the experiments, each of which may give a hint at the
cause. Where none fits, the report gives none.
"""
