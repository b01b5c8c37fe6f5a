"""Runs one attempt, in a thread or on the event loop, and turns its end into an outcome."""
