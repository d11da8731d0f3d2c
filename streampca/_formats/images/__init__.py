"""Image files, folders of images, TIFF stacks, and columns of images in tables."""
