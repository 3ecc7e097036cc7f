"""Replay methods that learn each task in several epochs, and then store some of its samples."""
