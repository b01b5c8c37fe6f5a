"""What users hold: the queue, its tasks and their jobs."""
