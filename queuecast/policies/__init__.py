"""Pure decisions. A policy is handed the time, does no I/O and never sees a true output length."""
