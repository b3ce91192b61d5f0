"""Help, progress, signals and output, on a terminal and off it."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import termios

import pytest

# Sets the title, clears the screen, rings, returns the carriage and reverses the text.
STEERING = "a\x1b]0;title\x07\x1b[2J\x9b2J\r\u202ez"


def on_terminal(freshlake, *args, stream="stdout"):
    """The exit code, and all that a command sends to a terminal on that stream."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    environment = {**os.environ, "TERM": "xterm"}
    process = freshlake.start(*args, env=environment, **{stream: terminal})
    os.close(terminal)
    shown = b""
    # Linux reports the end of a terminal as an error.
    with contextlib.suppress(OSError):
        while part := os.read(screen, 1 << 16):
            shown += part
    os.close(screen)
    return process.wait(), shown.decode().replace("\r\n", "\n")


def numbers(count):
    return "n\n" + "".join(f"{n}\n" for n in range(count))


def commands(freshlake):
    listing = freshlake("--help").stdout.partition("Commands:")[2].partition("Options:")[0]
    return [name for name in re.findall(r"^  (\w+)", listing, re.MULTILINE) if name != "help"]


def test_every_command_has_an_example(freshlake):
    assert {"create", "ingest", "scan", "get", "info", "history"} <= set(commands(freshlake))
    for name in commands(freshlake):
        assert f"freshlake {name}" in freshlake(name, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell"])
def test_completions_know_the_commands_and_flags(freshlake, shell):
    script = freshlake("completions", shell).stdout
    assert all(word in script for word in [*commands(freshlake), "commit-interval"])
    if shell == "bash":
        typed = "COMP_WORDS=(freshlake ing); COMP_CWORD=1; _freshlake freshlake ing freshlake"
        source = f'{script}\n{typed}; echo "${{COMPREPLY[@]}}"'
        assert subprocess.check_output(["bash"], input=source, text=True) == "ingest\n"


def test_a_progress_bar_is_drawn_only_on_a_terminal(freshlake):
    freshlake.write("in.csv", numbers(100))
    code, shown = on_terminal(freshlake, "ingest", "a", "in.csv", stream="stderr")
    assert code == 0 and re.search(r"in\.csv .* \d+%", shown)
    assert not re.search("[%\r\x1b]", freshlake("ingest", "b", "in.csv").stderr)


def test_a_rewrite_shows_its_progress_only_on_a_terminal(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", numbers(100)))
    code, shown = on_terminal(freshlake, "alter", "t", "--rename", "n=m", stream="stderr")
    assert code == 0 and re.search(r"rewriting .*/1 files", shown)
    (summary,) = freshlake("alter", "t", "--rename", "m=n").stderr.splitlines()
    assert summary.startswith("altered, with 1 file rewritten (100 rows")


def test_the_closing_summary_and_the_counters(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", numbers(2)))
    freshlake.write("in.csv", numbers(5) + "x\n")
    done = freshlake("ingest", "t", "in.csv", "--rejects", "bad", "--stats")
    summary = r"3 rows written, 2 skipped, 1 rejected; version 2; [\d.]+ s, [\d,]+ rows?/s"
    assert done.stdout == "" and re.fullmatch(summary, done.stderr.splitlines()[-2])
    expected = {"rows": 3, "skipped": 2, "rejected": 1, "version": 2, "commits": 1}
    assert {name: done.stats[name] for name in expected} == expected


def test_stats_leave_stdout_to_the_rows(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", numbers(1)), "--key", "n")
    for command in (["scan", "t"], ["get", "t", 0]):
        done = freshlake(*command, "--stats")
        assert done.rows == [{"n": 0}] and any(done.stats.values())


def test_rows_are_a_table_on_a_terminal_and_json_elsewhere(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", "n,s\n1,日本\n2,\n"))
    table = """\
+---+------+
| n | s    |
+---+------+
| 1 | 日本 |
| 2 | NULL |
+---+------+
"""
    assert on_terminal(freshlake, "scan", "t") == (0, table)
    assert on_terminal(freshlake, "scan", "t", "--count") == (0, "2\n")
    assert on_terminal(freshlake, "scan", "t", "--output", "arrow") == (2, "")
    assert freshlake("scan", "t").stdout == '{"n":1,"s":"日本"}\n{"n":2,"s":null}\n'


@pytest.mark.parametrize(
    ("stream", "command"),
    [
        ("stdout", "scan t"),
        ("stdout", "scan t --output csv"),
        ("stdout", "scan t --output jsonl"),
        ("stdout", "info t"),
        ("stdout", "info t --output jsonl"),
        ("stderr", "ingest t bad.jsonl"),
        ("stderr", "ingest other in.jsonl"),
    ],
)
def test_data_cannot_steer_the_terminal(freshlake, stream, command):
    rows = [{"n": 1, "p": STEERING, "list": [STEERING], STEERING: STEERING}]
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), "--partition-by", "p")
    freshlake.write("bad.jsonl", [{"n": STEERING}])
    shown = on_terminal(freshlake, *command.split(), stream=stream)[1]
    assert "0;title" in shown
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]|\r.?z", shown)
    assert freshlake.scan("t") == rows


@pytest.mark.parametrize("form", ["table", "csv", "jsonl", "arrow"])
def test_a_closed_pipe_ends_a_scan_quietly(freshlake, form):
    freshlake("ingest", "t", freshlake.write("in.csv", numbers(30_000)))
    scan = freshlake.start("scan", "t", "--output", form)
    assert scan.stdout.read(1)
    scan.stdout.close()
    assert (scan.stderr.read(), scan.wait()) == (b"", 0)


def test_rows_from_a_pipe_are_committed_as_they_arrive(freshlake):
    freshlake("create", "t", "--schema", "n long")
    ingest = freshlake.start("ingest", "t", "-", "--commit-interval", "50ms", bufsize=0)
    for count, text in enumerate([b"n\n0\n", b"1\n"], 1):
        ingest.stdin.write(text)
        freshlake.wait_until(lambda count=count: freshlake.count("t") == count)
    assert ingest.poll() is None


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_commits_the_rows_taken(freshlake, stop):
    freshlake("create", "t", "--schema", "n long")
    flags = ["--commit-interval", "1h", "--rejects", "bad"]
    ingest = freshlake.start("ingest", "t", "-", *flags, bufsize=0)
    # A row is set aside only as the rows before it are taken.
    ingest.stdin.write(numbers(3).encode() + b"x\n")
    rejects = freshlake.folder / "bad"
    freshlake.wait_until(lambda: rejects.exists() and rejects.read_text())
    assert freshlake.count("t") == 0
    ingest.send_signal(stop)
    assert ingest.wait() == 0 and b"3 rows written" in ingest.stderr.read()
    assert freshlake.scan("t") == [{"n": n} for n in range(3)]


def test_an_interrupted_file_fails_and_the_next_run_completes_it(freshlake):
    freshlake("create", "t", "--schema", "n long")
    freshlake.write("in.csv", numbers(20_000))
    ingest = freshlake.start("ingest", "t", "in.csv", "--commit-rows", 2)
    freshlake.wait_until(lambda: freshlake.count("t") > 0)
    ingest.send_signal(signal.SIGINT)
    assert ingest.wait() == 1 and b"interrupted" in ingest.stderr.read()
    taken = freshlake.count("t")
    assert freshlake("ingest", "t", "in.csv", "--stats").stats["skipped"] == taken
    assert freshlake.scan("t", by="n") == [{"n": n} for n in range(20_000)]


def test_info_shows_schema_watermarks_files_and_deleted_share(freshlake):
    freshlake("create", "t", "--schema", "n long, s string", "--key", "n", "--buckets", 1)
    freshlake("ingest", "t", "-", "--store", "log:store", stdin=numbers(9))
    freshlake("ingest", "t", "-", "--store", "log:store", stdin=numbers(1))
    [info] = freshlake("info", "t").rows
    assert (info["rows"], info["files"], info["deleted_share"]) == (9, 2, 0.1)
    [(shard, watermark)] = info["watermarks"].items()
    assert watermark == 10
    shown = on_terminal(freshlake, "info", "t")[1]
    for fact in ["n long not null", "s string", f"{shard} = 10", "10.0%", "files         2"]:
        assert fact in shown
