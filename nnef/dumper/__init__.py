"""From a graph to text: has each operation dump its call, and puts the statements together."""
