"""Replay methods that learn each task in several epochs, and fill their memory as it ends."""
