import os
from pathlib import Path

from kwokfast.cluster.store import snapshot
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.config.files.text import replace_file


def test_what_is_saved_is_on_the_disk_before_it_has_its_name_and_then_its_name_is(
    tmp_path, monkeypatch
):
    (directory := ClusterDirectory(tmp_path / "cluster")).path.mkdir()
    directory.write_state()
    (directory.data / "member/snap").mkdir(parents=True)
    (directory.data / "member/snap/db").write_text("data")
    file, synced = tmp_path / "saved", []

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, file.exists()))

    monkeypatch.setattr(os, "fsync", note)
    for save in (lambda: snapshot.save(directory, file), lambda: replace_file(file, b"text")):
        save()
        assert synced == [(file.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
        file.unlink()
        synced.clear()
    directory.keep()
    kept = (directory.data / "member/snap/db", directory.path, Path(tmp_path))
    assert {(it.stat().st_ino, False) for it in kept} <= set(synced)
