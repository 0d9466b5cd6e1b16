"""The step in WGSL. Three kernels drive the same stages in three ways."""
