"""Keeps asyncio, on which Zarr runs, from hanging under Wine.

Another thread wakes an event loop through a socket, and Wine 8 loses about one such call in some
thousands. So every Python of the tests wakes its loops through their completion ports.
"""

import _overlapped
from asyncio import ProactorEventLoop


def wake(loop):
    if loop._proactor and loop._proactor._iocp:
        _overlapped.PostQueuedCompletionStatus(loop._proactor._iocp, 0, 0, 1)


ProactorEventLoop._write_to_self = wake
