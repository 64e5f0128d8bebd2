"""Synthetic slides with known truth, for the demo and the tests."""
