"""Validated, frozen settings: one module for each part of a job."""
