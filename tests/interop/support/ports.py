"""A loopback port for a server that must be told its port, or that stops and starts again."""

import socket
import sys


class ReservedPort:
    """A free port that the system gives to no other program, even while its server is down.

    It stays bound, but does not listen. So connections are refused until a server binds it too,
    which one that sets `SO_REUSEADDR` can.
    """

    def __init__(self) -> None:
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.number: int = self.holder.getsockname()[1]
        # Other systems would refuse the server's own bind.
        if sys.platform != "linux":
            self.close()

    def close(self) -> None:
        self.holder.close()
