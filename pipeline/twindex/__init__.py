"""Index large image collections for similarity search."""
