"""caseless.py FOLDER MOUNT: a file system that keeps the case of names and ignores it, as a Mac's does."""

import os
import sys

import mfusepy

FIELDS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size")


class Caseless(mfusepy.Operations):
    use_ns = True

    def __init__(self, folder):
        self.folder = folder

    def real(self, path):
        found = self.folder
        for part in filter(None, path.split("/")):
            names = os.listdir(found) if os.path.isdir(found) else []
            found += "/" + next((name for name in names if name.casefold() == part.casefold()), part)
        return found

    def getattr(self, path, fh=None):
        status = os.lstat(self.real(path))
        times = {name: getattr(status, f"{name}_ns") for name in ("st_atime", "st_mtime", "st_ctime")}
        return {name: getattr(status, name) for name in FIELDS} | times

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self.real(path))]

    def rename(self, old, new):
        return os.rename(self.real(old), self.real(new)) or 0

    def create(self, path, mode, flags=0):
        return os.open(self.real(path), os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        return os.open(self.real(path), flags)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        return os.close(fh) or 0

    def truncate(self, path, length, fh=None):
        return os.truncate(self.real(path), length) or 0

    def mkdir(self, path, mode):
        return os.mkdir(self.real(path), mode) or 0

    def chmod(self, path, mode):
        return os.chmod(self.real(path), mode) or 0

    def unlink(self, path):
        return os.unlink(self.real(path)) or 0

    def rmdir(self, path):
        return os.rmdir(self.real(path)) or 0


if __name__ == "__main__":
    fresh = dict.fromkeys(("entry_timeout", "attr_timeout", "negative_timeout"), "0")
    mfusepy.FUSE(
        Caseless(sys.argv[1]), sys.argv[2], foreground=True, nothreads=True, allow_other=True, **fresh
    )
