"""The napari plugin. Widgets show what the plain objects in `models` decide."""
