"""Event time. docs/time.md tells its three rules in words, and each has a file: arrival.py, jumps.py and grace.py.

No tuple is held back here. A doubted one counts in its own windows, and only fails to close any.
"""
