"""What a measurement found, as plain typed data."""
