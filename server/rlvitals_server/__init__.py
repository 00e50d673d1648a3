"""The rlvitals service. Nothing here is public but the CLI, the settings and `/api/v1`."""
