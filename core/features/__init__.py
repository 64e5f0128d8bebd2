"""Stored feature vectors."""
