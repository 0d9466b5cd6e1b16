"""What each op means, in pure JAX. One folder a family."""
