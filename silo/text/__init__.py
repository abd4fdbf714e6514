"""Text in and out, through sentence-transformers. Only `loading` imports that, on first use."""
