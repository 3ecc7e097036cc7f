"""Files, random generators and the terminal."""
