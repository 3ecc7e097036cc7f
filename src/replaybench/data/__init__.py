"""Sources of images, and the store they are read into."""
