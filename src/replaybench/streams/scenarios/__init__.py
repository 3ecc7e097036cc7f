"""The built-in scenarios: one file for each way of ordering a stream's samples."""
