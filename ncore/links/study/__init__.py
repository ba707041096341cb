"""The design-space study: which choices of the subgraph network transfer between graphs."""
