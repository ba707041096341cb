"""Turn columns into features, labels and splits."""
