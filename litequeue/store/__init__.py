"""All SQL: a function per whole transition, over one dialect per database."""
