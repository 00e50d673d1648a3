"""Who may call the server, and how much they may send."""
