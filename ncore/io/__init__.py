"""Reading users' data, for the Import page, the command line and Python.

`reader` runs three steps:

1. `inputs` loads tables from files, databases, directories and frames (`sources`, `formats`, `parsing`).
2. `inference` proposes a `Schema` for them, or `matching` assigns them to a given one.
3. `building` makes a graph from the schema and the tables, and infers nothing.
"""
