"""The step in CUDA, on one thread-block cluster for each shell."""
