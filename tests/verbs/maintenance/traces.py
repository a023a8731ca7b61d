def files_with(directory, text):
    """The names of the files below `directory` whose bytes hold `text`."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]
