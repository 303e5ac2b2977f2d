"""Registration of two photographs of one eye by their vessels."""
