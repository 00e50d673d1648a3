"""Say what an error text means. Nothing here needs a server."""
