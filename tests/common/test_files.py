"""Decoding, and writing without loss."""

import codecs
import gzip
import os
import stat

import pytest

from rooftop.common.errors import UsageError
from rooftop.common.files import as_text, open_binary, read_text, require_distinct, require_writable, write_whole
from rooftop.config import load_config

TEXT = '# 5 € a day\n[remote]\ncommand = "/home/josé/rooftop"\n'
CRLF = TEXT.replace("\n", "\r\n")
SAVED = {
    "UTF-8": TEXT.encode(),
    "Notepad": CRLF.encode("utf-8-sig"),
    "PowerShell": codecs.BOM_UTF16_LE + CRLF.encode("utf-16-le"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 with no mark": TEXT.encode("utf-16-le"),
    "Windows-1252": CRLF.encode("cp1252"),
    "UTF-32": TEXT.encode("utf-32"),
    "joined by DOS's copy": CRLF.encode() + b"\x1a",
    "old Mac line ends": TEXT.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_text_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "f").write_bytes(SAVED[saved])
    assert read_text(tmp_path / "f", 1000) == TEXT


def test_a_config_in_windows_1252_keeps_its_letters(tmp_path):
    (tmp_path / "c.toml").write_bytes(SAVED["Windows-1252"])
    assert load_config(tmp_path / "c.toml").remote.command == "/home/josé/rooftop"


@pytest.mark.parametrize("text", ["a" + "é" * 150_000, "a\n" * 150_000 + "é"], ids=["cut by the sample", "after it"])
def test_a_long_utf_8_file_keeps_its_letters(text, tmp_path):
    (tmp_path / "f").write_bytes(text.encode())
    assert read_text(tmp_path / "f", 10**6) == text


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_its_owner_and_its_link(mode, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    real, link = tmp_path / "elsewhere/real", tmp_path / "link"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to(real)
    owner = (1234, 5678) if os.geteuid() == 0 else (real.stat().st_uid, real.stat().st_gid)
    os.chown(real, *owner)
    write_whole(link, b"new")
    assert link.is_symlink() and real.read_text() == "new"
    assert (stat.S_IMODE(real.stat().st_mode), real.stat().st_uid, real.stat().st_gid) == (mode, *owner)
    assert list(real.parent.iterdir()) == [real]


def test_a_new_file_gets_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write_whole(tmp_path / "new", b"")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_path_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "dangling").symlink_to(tmp_path / "missing/file")
    for name in ("loop", "dangling", "missing/file", "x" * 300):
        with pytest.raises(UsageError, match="Choose another path"):
            require_writable(tmp_path / name, overwrite=True)


def test_two_names_for_one_file_are_refused(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.touch()
    (tmp_path / "hard").hardlink_to(old)
    (tmp_path / "soft").symlink_to(old)
    (tmp_path / "dangling").symlink_to(new)
    (tmp_path / "folder").symlink_to(tmp_path)
    for first, second in [(old, "old"), (old, "hard"), (old, "soft"), (new, "dangling"), (new, "folder/new")]:
        with pytest.raises(UsageError, match="overwrite the other"):
            require_distinct([first, None, tmp_path / second])
    require_distinct([old, new, None, None, tmp_path / "other"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("encoding", "lines"), [("utf-8", 1_000), ("utf-8", 40_000), ("cp1252", 5_000)])
def test_letters_that_come_late_in_a_file_are_read_right(tmp_path, pack, encoding, lines):
    text = "".join(f"line {number}\n" for number in range(lines)) + "café, 1.6× at 62 °C\n"
    (tmp_path / "file").write_bytes(pack(text.encode(encoding)))
    with open_binary(tmp_path / "file") as file:
        assert as_text(file).read().splitlines()[-1] == "café, 1.6× at 62 °C"
