"""The typed settings that describe one deployment and its traffic."""
