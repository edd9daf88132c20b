import os

from tuner_service.cache import Cache


def test_the_folder_is_bounded_and_damage_is_a_miss(tmp_path):
    cache, kept = Cache(tmp_path / "kept", 25_000), {"module": b"x" * 10_000}
    for age, key in enumerate("ab"):
        cache.put(key, kept)
        os.utime(cache.folder / key, (age, age))
    assert cache.get("a") == kept
    cache.put("c", kept)
    assert [cache.get(key) for key in "abc"] == [kept, {}, kept]
    (cache.folder / "a").write_bytes((cache.folder / "a").read_bytes().replace(b"xx", b"xy", 1))
    assert cache.get("a") == {}
