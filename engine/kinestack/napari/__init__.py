"""The plugin for napari. Only `form`, `widgets` and `panel` import Qt."""
