"""What the worker wrote, read without torch."""
