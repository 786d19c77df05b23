"""Models in git: reading revisions, and making binary files readable in `git diff`."""
