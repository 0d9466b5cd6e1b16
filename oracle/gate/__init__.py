"""Takes a subject through its cases to a verdict.

`runner` judges one case, `sweeper` runs many within limits on their cost, and `subject_run` adds
them up. `properties/` holds what must be true of a subject beyond right values.
"""
