"""What the loop writes: turns, which claim jobs and record how they ended, and beats."""
