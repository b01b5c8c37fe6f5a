"""All threads: a worker's loop with its chores, and the pools in which attempts run."""
