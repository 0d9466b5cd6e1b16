"""Which outputs a right kernel may give, worked out from the reference alone.

`tracing` turns the reference into a `graph`, and `evaluate` runs that with the `rules` for each
primitive. A value is a plain array for as long as it is known to the bit, and an `Interval` after
that. What a kernel may round is in `precision` for a step's result, and in `operands` for what it
reads.
"""
