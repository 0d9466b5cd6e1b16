"""Results as people and programs read them: in the `terminal`, in report `files`, and as `html`.

`wording` puts a result into plain lines, for all of those.
"""
