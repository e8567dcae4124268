"""Whether a request is taken on, and when it may go to a replica."""
