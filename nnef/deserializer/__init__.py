"""From text to a graph: evaluates statements, and has each operation deserialize its call."""
