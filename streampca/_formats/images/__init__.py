"""Image files, folders of images, and TIFF stacks."""
