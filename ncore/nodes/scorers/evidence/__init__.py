"""The default scorer: a sum of learned log-odds terms, committed greedily."""
