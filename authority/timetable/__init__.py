"""When a recurring schedule falls due. Pure."""
