"""`oracle bisect`: finding the commit, or the release, at which a kernel got worse or better.

The two ends of a history are the revisions given as --good and --bad. A `finder` looks for what
tells them apart: `by_fault`, `by_error` or `by_time`. It gives a prober, which judges any revision
by that (`probe`), or by a `figure` that it measures. `revision_runner` runs cases on a revision's
code. `search` has git choose what to probe, and confirms the answer, which `report` shows.
"""
