"""A durable job queue and cron runner that lives in one SQLite file."""
