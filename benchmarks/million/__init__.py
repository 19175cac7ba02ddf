"""twindex at a million items: python -m benchmarks.million"""
