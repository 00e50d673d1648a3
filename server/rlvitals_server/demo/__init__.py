"""`rlvitals demo`. Nothing is canned: what goes wrong follows from an env and its settings."""
