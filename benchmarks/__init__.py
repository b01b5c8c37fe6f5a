"""litequeue beside its peers and its targets. docs/benchmarks.md describes the method."""
