"""The rewrites that users ask for by name. `by_name.py` lists them."""
