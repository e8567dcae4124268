"""A cluster whose replicas come and go, by autoscaling or by faults. Start at `cluster.py`."""
