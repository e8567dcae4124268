"""Reading what people save, writing atomically, and saying what is wrong with an input."""
