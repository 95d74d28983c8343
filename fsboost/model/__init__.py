"""The fitted ensemble and its file format."""
