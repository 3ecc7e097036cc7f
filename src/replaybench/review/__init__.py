"""What a reviewer is given, and how they check it."""
