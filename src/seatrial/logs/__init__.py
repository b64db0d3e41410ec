"""Reading trainers' logs, for the supervisor as they grow and for the judge afterwards."""
