"""Thread pools, task execution, caches, background jobs, directories and progress reporting."""
