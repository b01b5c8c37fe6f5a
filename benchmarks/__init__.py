"""litequeue beside its peers and its targets. The manual describes the method."""
