"""Jobs on a pool of hosts that are reached with OpenSSH."""
