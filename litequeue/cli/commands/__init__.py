"""The commands, in a module for each family. What they share is one folder up.

--help imports them all, so each imports the API, and any large library, only once it runs.
"""
