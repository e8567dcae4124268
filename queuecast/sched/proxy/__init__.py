"""The sidecar: the dispatcher, driven by real HTTP. Read `exchange.py` first, which is the life of a request."""
