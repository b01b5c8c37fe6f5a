"""The reads that answer questions about jobs, workers and schedules. None of them writes."""
