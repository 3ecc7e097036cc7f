"""The built-in selectors, which decide what the buffer keeps: one file for each.

A `Selector` places each sample as it arrives. A `Staged` one collects a segment's samples in a
pool, and chooses among them when the segment ends.
"""
