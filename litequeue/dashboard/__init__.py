"""The web dashboard and metrics."""
