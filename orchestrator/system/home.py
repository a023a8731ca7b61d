"""Where Segue keeps its state."""

import os
from pathlib import Path


def find_home(given: str | os.PathLike[str] | None = None) -> Path:
    if chosen := given or os.environ.get("SEGUE_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("segue")


def database(home: Path) -> Path:
    return home / "segue.db"


def engine_log(home: Path) -> Path:
    return home / "engine.log"
