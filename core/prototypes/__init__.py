"""Tissue patterns found without labels: VAE, mixture, pruning and slide summaries."""
