"""Webhooks: from a change of alert, through the outbox, to the receiver."""
