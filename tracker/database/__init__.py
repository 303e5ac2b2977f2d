"""All SQL, with one module for each entity.

Functions take a connection and run within the caller's transaction. They return records and leave
display text to the layers above.
"""
