"""The published scorer of Vahidi 2025 (arXiv:2512.22221): four weighted terms, committed greedily."""
