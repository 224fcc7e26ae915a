"""Find the image references in deployment files, and pin them to a digest."""
