"""The user's own code and files: which of them a run used, and a copy of them as planned."""
