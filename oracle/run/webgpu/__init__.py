"""What a `wgpu` subject runs on: a `device`, the `arrays` that it is given, and `dispatch`."""
