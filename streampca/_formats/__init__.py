"""The readers, writers and conventions of each field, one field to a folder."""
