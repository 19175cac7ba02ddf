"""Self-contained HTML pages: galleries of results, and the evaluation with its plots."""
