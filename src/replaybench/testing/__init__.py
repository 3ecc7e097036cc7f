"""The contract that every part keeps."""
