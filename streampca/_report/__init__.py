"""One self-contained page about a model: survey the data, draw the pictures, lay them out."""
