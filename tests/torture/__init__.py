"""Real processes under seeded faults, and a checker that judges them by their ledgers."""
