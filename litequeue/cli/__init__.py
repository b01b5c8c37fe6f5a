"""The `litequeue` command."""
