"""`oracle tighten`: recording how accurate each subject is, so that the gate holds it to that.

`limits` measures a subject, and `record` puts the result into the tolerance file by a `yaml_edit`.
"""
