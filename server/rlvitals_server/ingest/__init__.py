"""From records on the wire to stored points, events and alerts, in one transaction."""
