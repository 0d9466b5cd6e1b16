"""Finding the commit, or the release, at which a fault came or went.

A `history` is `commits` or `releases`. The `ends` give a fault; `probe` runs its case at a version
as often as the `odds` ask; `search` has git choose versions in a `graph`, and confirms the answer.
"""
