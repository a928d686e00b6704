"""What a site has decided to hide or to show first."""
