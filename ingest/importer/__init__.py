"""`skillops import`: files are read and converted here, and sent through the server's ordinary intake."""
