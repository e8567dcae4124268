"""Requests: readers, synthetic workloads, arrival patterns, summaries and the request log."""
