"""Embeddings in the safetensors format."""
