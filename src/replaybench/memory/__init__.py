"""The replay buffer, and one file per selector."""
