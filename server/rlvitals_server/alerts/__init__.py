"""Alerts as stored rows, and the diagnosis that is drawn from them."""
