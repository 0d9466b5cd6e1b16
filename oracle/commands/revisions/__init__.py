"""Another revision's code, made ready for workers to load. `bisect` and `bench --against` use it.

A `history` is of either `commits` or `releases`. `processes` runs git and other programs.
"""
