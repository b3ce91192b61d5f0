"""Ctrl-C stops a call, and leaves the objects fit for use."""

import os
import signal
import time

import pyarrow as pa
import pytest


def interrupt(process):
    """Sends Ctrl-C once the script has started its call, and gives what it prints afterwards."""
    assert process.stdout.readline() == "started\n", process.stderr.read()
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)

    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return output.splitlines()


def script(setup, call, afterwards):
    return f"""
        import itertools, signal, sys, freshlake

        # A process that a shell starts in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        table = freshlake.Table.open(sys.argv[1])
        {setup}
        try:
            print("started")
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        print({afterwards})
    """


@pytest.mark.parametrize("call", ["count()", "to_dicts()"])
def test_ctrl_c_stops_a_long_scan(create, start_python, call):
    # A scan reads several files for each core at once.
    files = 20 * os.cpu_count()
    table = create("part long, text string", partition_by="part")
    table.write(pa.table({"part": list(range(files)) * 50, "text": ["É" * 2000] * (files * 50)}))

    # The filter keeps no row, and is slow: it changes the case of each text many times.
    where = " OR ".join(f"lower(upper(text)) = '{n}'" for n in range(25))
    setup = f"scan = table.view().scan({where!r})"
    afterwards = f"scan.stats().rows_decoded < {files * 50}, table.view().scan().count()"
    process = start_python(script(setup, f"scan.{call}", afterwards), table.location)
    assert interrupt(process) == ["interrupted", f"True {files * 50}"]


def test_ctrl_c_stops_a_wait_for_changes(orders, start_python):
    setup = "changes = table.changes(follow=True); next(changes)"
    afterwards = "table.delete('id = 1').rows, len(next(changes).changes)"
    process = start_python(script(setup, "next(changes)", afterwards), orders.location)
    assert interrupt(process) == ["interrupted", "1 1"]


def test_ctrl_c_stops_an_endless_write_and_none_of_it_stays(orders, start_python):
    call = "writer.write(itertools.repeat({'id': 4}))"
    afterwards = "writer.view().scan().count(), writer.write([{'id': 5}]), writer.close()"
    process = start_python(script("writer = table.writer()", call, afterwards), orders.location)
    assert interrupt(process) == ["interrupted", "3 1 2"]
