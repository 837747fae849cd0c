"""`skillops import`: reads and converts files, and sends them to the server's ordinary intake routes."""
