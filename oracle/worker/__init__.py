"""Running a subject under guard, in a worker process that never sees the expected values.

`client` is the parent's handle on a `worker`, which is a `child` process. They exchange `messages`.
In the worker, `guard` runs each case in the `memory` that it watches, through one of the
`frameworks`. For bisection, a worker has an `origin`: `redirect` imports from there, and `audit`
sees that nothing else is run.
"""
