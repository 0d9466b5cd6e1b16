"""Tuned kernels, one folder a family. They need neither JAX nor the oracle."""
