"""The pipeline that turns an item's photos into picks, and its stages."""
