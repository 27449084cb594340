"""The store, its file formats, and what must stay out of them."""
