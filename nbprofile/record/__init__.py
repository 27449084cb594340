"""What is asked for and what is kept: options, requests, runs, their file format and the store."""
