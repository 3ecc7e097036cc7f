"""What the buffer keeps; one file per selector."""
