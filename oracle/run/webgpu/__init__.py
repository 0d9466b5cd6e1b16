"""What a `wgpu` subject runs on: a `device`, the `arrays` that it is given, and `dispatch`.

`watch` stands between the subject and its device. At each dispatch it runs a `twin` of the
pipeline, whose `shader` can reach the guard bands and reports a loop that the driver cut short.
"""
