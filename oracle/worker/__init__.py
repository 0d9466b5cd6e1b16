"""Running a subject under guard, in a worker process that never sees the expected values.

The parent's `client` exchanges `messages` with a `process`. There `guards` run each case through
one of the `frameworks`. Another sort of worker has no guards, and does the `timing`. With
`provenance`, either runs another version's code.
"""
