"""From image files and URLs to feature vectors."""
