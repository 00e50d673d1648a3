"""From a batch in memory to the server: spool, HTTP client and the threads that drive them."""
