"""All threads: the dispatcher, the pool, and the chores that run beside them."""
