"""Queries over one version of an index."""
