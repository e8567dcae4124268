"""Forecast the latency and cost of a vLLM cluster on your own traffic."""
