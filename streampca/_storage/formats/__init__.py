"""One module for each format: what a file holds, and where its arrays lie."""
