"""The command on a pseudo-terminal, read through an emulator.

With SEGUE_PICTURES naming a folder, `picture` saves each screen there.
"""

import fcntl
import os
import pty
import select
import struct
import termios
import time
from pathlib import Path

import pyte

ENTER, UP, CTRL_C, CTRL_D, CTRL_G, CTRL_R = "\r", "\x1b[A", "\x03", "\x04", "\x07", "\x12"
_COLOURS = {"brown": "gold", "brightblack": "gray", "green": "limegreen", "red": "tomato"}


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, segue, *arguments, size=(80, 24), env=None):
        self.ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        self.emulator = pyte.HistoryScreen(*size, history=10_000)
        self.emulator.write_process_input = self.type
        self._stream, self.raw = pyte.ByteStream(self.emulator), b""
        self._drawn = None, ""
        self.process = segue.start(
            *arguments,
            env={"TERM": "xterm-256color"} | (env or {}),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)

    @property
    def screen(self):
        if self._drawn[0] is not self.raw:  # The emulator is slow to draw.
            self._drawn = self.raw, "\n".join(line.rstrip() for line in self.emulator.display).rstrip()
        return self._drawn[1]

    @property
    def text(self):
        """With what has scrolled away."""
        columns = range(self.emulator.columns)
        gone = ("".join(line[x].data for x in columns).rstrip() for line in self.emulator.history.top)
        return "\n".join([*gone, self.screen])

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read(self, seconds=0.05):
        try:
            data = os.read(self.ours, 65536) if select.select([self.ours], [], [], seconds)[0] else b""
        except OSError:
            data = b""
            time.sleep(seconds)
        self.raw += data
        self._stream.feed(data)
        return data

    def until(self, look):
        deadline = time.monotonic() + 60
        while not look():
            assert time.monotonic() < deadline, self.text
            self.read()
            for _ in range(50):  # A terminal hands over only 4 kB at a time.
                if not self.read(0):
                    break

    def see(self, words, times=1):
        self.until(lambda: self.text.count(words) >= times)

    def ready(self):
        """A chat's prompt, with nothing under way."""
        self.until(lambda: "\nready " in self.screen)

    def send(self, text):
        self.ready()
        self.type(text + ENTER)

    def exit_code(self):
        self.until(lambda: self.process.poll() is not None)
        while self.read():
            pass
        assert "Traceback" not in self.text, self.text
        return self.process.returncode

    def picture(self, name):
        if not (folder := os.environ.get("SEGUE_PICTURES")):
            return
        from PIL import Image, ImageDraw, ImageFont

        for _ in range(10):
            self.read()
        screen, font = self.emulator, ImageFont.truetype("DejaVuSansMono.ttf", 13)
        image = Image.new("RGB", (screen.columns * 8, screen.lines * 16))
        draw = ImageDraw.Draw(image)
        for y in range(screen.lines):
            for x in range(screen.columns):
                cell = screen.buffer[y][x]
                pair = [_colour(cell.fg, "lightgray"), _colour(cell.bg, "black")]
                ink, paper = reversed(pair) if cell.reverse else pair
                draw.rectangle((x * 8, y * 16, x * 8 + 8, y * 16 + 16), paper)
                draw.text((x * 8, y * 16), cell.data, ink, font)
        image.save(Path(folder, f"{name}-{screen.columns}.png"))


def _colour(name, default):
    if len(name) == 6 and not name.strip("0123456789abcdef"):
        return f"#{name}"
    return default if name == "default" else _COLOURS.get(name, name.removeprefix("bright"))
