"""Several engines at once. A job is one of them, in a process of its own, here or on a cluster."""
