"""What is said and drawn about each kind of result, as blocks that a page and a report both show."""
