import os

import pytest

from .repositories import git


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """An empty one, with no configuration but the test's own."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    settings = {
        "HOME": tmp_path,
        "XDG_CONFIG_HOME": tmp_path,
        "GIT_CONFIG_NOSYSTEM": 1,
        "GIT_ATTR_NOSYSTEM": 1,
        "GIT_CEILING_DIRECTORIES": tmp_path.parent,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "a repo" / "models").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a repo")
    git("init", "--initial-branch", "main")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.invalid")
