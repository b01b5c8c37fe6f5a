"""Simulated power cuts: record what reaches the disk, cut at random, and see what is left."""
