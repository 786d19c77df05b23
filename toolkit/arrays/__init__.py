"""Arrays outside a graph: files, comparisons and statistics."""
