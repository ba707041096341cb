"""Propose a schema: `structure` finds tables and keys, `overrides` applies options, `columns` finds types."""
