"""The table that holds a backlog of nodes."""

import random
import tracemalloc

import orjson

from kwokfast.kubelet.work.memory import PackedTable


def test_it_gives_back_what_a_dict_would():
    chance, table, plain = random.Random(1), PackedTable(), {}
    common = chance.randbytes(9000)
    for _ in range(2000):
        name = chance.choice("abc")
        if chance.random() < 0.5:
            text = common[: chance.choice((0, 700, 9000))] + chance.randbytes(chance.randrange(99))
            table.put(name, text)
            plain[name] = text
        else:
            table.discard(name)
            plain.pop(name, None)
        assert [table.get(it) for it in "abc"] == [plain.get(it, b"") for it in "abc"]


def test_nodes_of_one_kind_take_a_fraction_of_their_size():
    chance, table = random.Random(1), PackedTable()
    labels = {chance.randbytes(10).hex(): chance.randbytes(10).hex() for _ in range(20)}
    texts = {
        f"n{n}": orjson.dumps({"name": f"n{n}", "uid": chance.randbytes(16).hex()} | labels)
        for n in range(500)
    }
    tracemalloc.start()
    try:
        for name, text in texts.items():
            table.put(name, text)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < sum(map(len, texts.values())) / 5
