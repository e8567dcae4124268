"""The SimPy model of a cluster, and its results."""
