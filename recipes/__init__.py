"""Scripts that fit the shipped models."""
