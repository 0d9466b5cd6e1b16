"""Which outputs a right kernel may give, worked out from the reference alone.

`reference` traces an op to a graph, and `evaluate` runs that with the `rules` for each primitive. A
value is a plain array while it is known to the bit, and an `Interval` after that. `precision` says
how much a step may round, and `allowances` how else a kernel may differ.
"""
