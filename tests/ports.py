import random
import socket
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def closed_port():
    """A loopback port that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def free_ports(count):
    """The first of some free loopback ports in a row, below those that the system hands out."""
    while True:
        first = random.SystemRandom().randrange(20000, 32000)
        with ExitStack() as stack, suppress(OSError):
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
