"""One page of content, and its forms for a terminal, a notebook and the report."""
