"""Measures of how well codes and indexes retrieve."""
