"""Connections, transactions and statements, with a package for each dialect.

It imports nothing else of the store. `store/opening.py` joins it to the schema.
"""
