import pytest

from orchestrator.config.settings import Settings, context_warning, load_settings, save_settings
from orchestrator.model.errors import BadInput


def test_without_a_file_the_defaults_hold(tmp_path):
    assert load_settings(tmp_path / "absent") == Settings()


def test_warnings_come_at_60_and_80_percent_of_the_window():
    levels = [context_warning(Settings(), tokens, 100) for tokens in (59, 60, 79, 80)]
    assert levels == [None, "yellow", "yellow", "red"]
    assert context_warning(Settings(warnings=False), 99, 100) is None
    assert context_warning(Settings(), 99, None) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_is_read(tmp_path, encoding):
    (tmp_path / "settings.toml").write_bytes("yellow = 0.5\r\n\r\nwarnings = false\r\n".encode(encoding))
    assert load_settings(tmp_path) == Settings(yellow=0.5, warnings=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\nyelow = 0.5", r":2: yelow: unknown setting. Did you mean `yellow`"),
        (b"red = 80", r":1: red: cannot be `80`"),
        (b"red = nan", "fraction"),
        (b'warnings = "false"', "without quotes"),
        (b"pool_size = true", "whole number"),
        (b"yellow = 0.9", "above `red`"),
        ("red =\u00a00.9".encode(), "U.00A0"),
        (b"theme: nord", "not valid TOML"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        ("# café".encode("latin-1"), "not valid UTF-8 .byte 0xE9 in line 1"),
        (b"#" * 70_000, "larger than 64 KB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        load_settings(tmp_path)


def test_saving_keeps_comments_and_links_and_is_private(tmp_path):
    real = tmp_path / "dotfile"
    real.write_text("# Mine.\nred = 0.9 # Late.\n")
    (tmp_path / "settings.toml").symlink_to(real)
    save_settings(tmp_path, Settings(red=0.9, theme="nord"))
    assert real.read_text() == '# Mine.\nred = 0.9 # Late.\ntheme = "nord"\n'
    assert real.stat().st_mode & 0o777 == 0o600
    assert load_settings(tmp_path) == Settings(red=0.9, theme="nord")


def test_bad_settings_are_not_saved(tmp_path):
    with pytest.raises(BadInput):
        save_settings(tmp_path, Settings(red=2))
    assert not list(tmp_path.iterdir())
