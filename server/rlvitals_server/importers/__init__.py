"""Read the logs of other trainers, and send them through the public ingest route."""
