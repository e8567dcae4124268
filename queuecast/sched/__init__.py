"""The dispatcher: a queue, limits and policies, free of any clock."""
