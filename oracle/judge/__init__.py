"""Comparing a kernel's outputs with what is allowed, and the verdicts that follow."""
