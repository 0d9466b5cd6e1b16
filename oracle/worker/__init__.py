"""Running a subject under guard, in a worker process that never sees the expected values.

The parent's `client` exchanges `messages` with a `process`. There `guards` run each case through
one of the `frameworks`. For bisection, `provenance` makes a worker run another version's code.
"""
