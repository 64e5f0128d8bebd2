"""The networks that turn a patch into a feature vector."""
