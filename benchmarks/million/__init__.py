"""twindex beside its peers at a million items: python -m benchmarks.million"""
