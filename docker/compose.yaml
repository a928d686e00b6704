name: pu-elvis

# Included, so that a relative DATA_DIR, MODEL_DIR or PHOTOS_DIR starts from the clone's root.
include:
  - path: services.yaml
    project_directory: ..
