"""Accuracy, time and memory beside peers. `python -m benchmarks --help` lists the parts."""
