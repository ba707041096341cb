"""Build a graph from a complete schema and its tables. Nothing here infers a key, type or direction."""
