"""Measurements on real servers and processes. Run each as `python -m benchmarks.NAME`."""
