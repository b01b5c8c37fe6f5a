"""What a worker holds in memory for each attempt: its state, its journal and its log lines."""
