"""`oracle bench`: timing subjects that pass, beside each other or beside another commit.

A `workload` is one subject at one size. A `timer` gates it there, and runs it in workers with no
guards. `side_by_side` has an op's subjects take turns, and `against` two versions of one subject,
until the `estimate` of their ratio is sure. `report` shows the times.
"""
