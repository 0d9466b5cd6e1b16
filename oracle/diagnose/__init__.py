"""Hints at a failure's cause. Each comes from an experiment; where none fits, there is none."""
