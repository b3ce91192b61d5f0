"""Separate processes write to one table at once, and none loses or repeats a row."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.readers import assert_all_read

ROUNDS = 12


@pytest.mark.parametrize("mode", ["append", "primary-key", "deduplicate"])
def test_work_on_different_rows_never_plans_again_for_a_compaction(freshlake, binary, mode):
    """The stream, the deletes and the updates each own a third of the first 300 ids."""
    flags = ["--mode", mode, "--buckets", 2] + ([] if mode == "append" else ["--key", "id"])
    model = dict.fromkeys(range(300), 0)
    seed = freshlake.write("seed.jsonl", [{"id": key, "v": 0} for key in model])
    freshlake("ingest", "t", seed, *flags, "--commit-rows", 50)

    def spread(owner, step):
        """Five of the owner's ids, which lie in different files. No two steps share one."""
        return [key for key in range(owner, 300, 3) if key // 3 % 20 == step]

    def stream():
        for step in range(ROUNDS):
            ids = [1000 + step]
            if mode != "append":
                ids += spread(0, step)
            batch = [{"id": key, "v": step + 1} for key in ids]
            freshlake("ingest", "t", freshlake.write(f"{step}.jsonl", batch))
            model.update(dict.fromkeys(ids, step + 1))

    def edit(owner, value, *command):
        for step in range(ROUNDS):
            ids = spread(owner, step)
            where = f"id IN ({', '.join(map(str, ids))})"
            stats = freshlake(*command, "--where", where, "--stats").stats
            assert (stats["rows"], stats["replans"]) == (len(ids), 0)
            model.update(dict.fromkeys(ids, value))

    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(stream),
            pool.submit(edit, 1, None, "delete", "t"),
            pool.submit(edit, 2, 7, "update", "t", "--set", "v = v + 7"),
        ]
        while not all(job.done() for job in jobs):
            freshlake("compact", "t")
    for job in jobs:
        job.result()

    assert "OPTIMIZE" in {commit["operation"] for commit in freshlake("history", "t").rows}
    expected = [{"id": key, "v": value} for key, value in model.items() if value is not None]
    assert_all_read(binary, freshlake.folder / "t", expected)
    freshlake("verify", "t")


def test_racing_updates_of_one_row_all_count(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", "id,v\n1,0\n2,0\n"), "--key", "id")
    command = ["update", "t", "--set", "v = v + 1", "--where", "id = 1"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: freshlake(*command), range(4)))
    assert freshlake.scan("t", by="id") == [{"id": 1, "v": 4}, {"id": 2, "v": 0}]
