"""Which waiting request goes next."""
