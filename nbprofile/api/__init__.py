"""The public functions and results. The command line, the magics and the dashboard call these."""
