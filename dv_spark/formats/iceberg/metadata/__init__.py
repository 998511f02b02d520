"""Reads metadata files, manifest lists, manifests and schemas."""
