"""`oracle bisect`: finding the commit, or the release, at which a fault came or went.

The revisions to search form a `history`, of either `commits` or `releases`. Its two ends are the
revisions given as --good and --bad. `find_fault` finds a case that only the bad end fails, and
`revision_runner` runs that case on a revision's code. `probe` repeats it until a pass is unlikely
to be luck. `search` has git choose what to probe, and confirms the answer, which `report` shows.
`processes` runs git and other programs.
"""
