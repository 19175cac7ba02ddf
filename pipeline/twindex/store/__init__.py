"""An index on disk or in S3: Zarr arrays that never change, and numbered manifests that name them."""
