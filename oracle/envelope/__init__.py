"""Which outputs a right kernel may give, worked out from the reference alone.

`graph` traces the reference, and `evaluate` runs that graph with the `rules` for each primitive.
A value is a plain array for as long as it is known to the bit, and an `Interval` after that.
"""
