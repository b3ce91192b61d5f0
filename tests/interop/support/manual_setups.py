"""What a page of the manual needs before `test_manual.py` can run its examples.

A set-up is a function of pytest's `request`, from which it takes any fixture, as in
`request.getfixturevalue("broker")`. It runs in the page's folder, and may make files there or set
environment variables through `monkeypatch`. It returns a dict of the texts to replace in the page's
blocks, such as `{"localhost:9092": broker.address}`. Every address in a block must be replaced, so
that an example reaches only a server that the test has started.
"""

# The set-up of each page that needs one, by the page's path, such as "docs/kafka.md".
SETUPS = {}
