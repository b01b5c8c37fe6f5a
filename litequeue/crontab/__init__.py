"""Runs an unchanged crontab as schedules."""
