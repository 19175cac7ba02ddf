"""Exhaustive Hamming search over packed binary codes."""

from twindex.hamming.search import distances, top_k, within

__all__ = ["distances", "top_k", "within"]
