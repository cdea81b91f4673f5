"""Usage: URL CLOCK [PORT]. Delivers one event, and times its retries with CLOCK. PORT is a UDP time server's."""

import ctypes
import mmap
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

INTERVALS = [5, 600, 3600]
url, clock_name = urlsplit(sys.argv[1]), sys.argv[2]


def send_request() -> bool:
    with socket.create_connection(("127.0.0.1", url.port)) as connection:
        head = f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: 1\r\nConnection: close\r\n\r\n"
        connection.sendall(head.encode() + b"x")
        return connection.makefile("rb").read().startswith(b"HTTP/1.1 200")


def read_sysinfo_uptime() -> float:
    sysinfo = (ctypes.c_long * 16)()
    ctypes.CDLL(None).sysinfo(sysinfo)
    return sysinfo[0]


def read_proc_uptime() -> float:
    with open("/proc/uptime") as file:
        return float(file.read().split()[0])


def read_tsc() -> float:
    """The CPU's cycle counter, in seconds at an assumed 2.5 GHz."""
    code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(bytes.fromhex("0f31 48c1e220 4809d0 c3"))  # rdtsc; shl rdx, 32; or rax, rdx; ret
    return ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() / 2.5e9


def query_time_server() -> float:
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.sendto(b"?", ("127.0.0.1", int(sys.argv[3])))
        return float(client.recv(64))


def read_shared_file() -> float:
    """The test writes the real time into this file."""
    with open("now") as file:
        return float(file.read())


def sleep_until(read_clock: Callable[[], float], deadline: float) -> None:
    while (remaining := deadline - read_clock()) > 0:
        time.sleep(remaining)


def exchange_split_messages() -> None:
    """Two small writes and then a read, which Nagle's algorithm stalls once ACKs are delayed."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:

        def respond() -> None:
            with server.accept()[0] as connection:
                while connection.recv(2, socket.MSG_WAITALL):
                    connection.sendall(b"!")

        threading.Thread(target=respond).start()
        for _ in range(5):
            client.sendall(b"a")
            client.sendall(b"b")
            client.recv(1)


def wait_for_retry(interval: int) -> None:
    clocks: dict[str, Callable[[], float]] = {
        "times": lambda: os.times().elapsed,
        "sysinfo": read_sysinfo_uptime,
        "proc-uptime": read_proc_uptime,
        "datagram": query_time_server,
        "shared-file": read_shared_file,
    }
    if clock_name in clocks:
        sleep_until(clocks[clock_name], clocks[clock_name]() + interval)
    elif clock_name == "slow-tsc":
        sleep_until(read_tsc, read_tsc() + interval * 6)
    elif clock_name == "shared-file-start":
        sleep_until(time.time, read_shared_file() + interval)
    elif clock_name == "shared-file-end":
        time.sleep(time.time() + interval - read_shared_file())
    elif clock_name == "delayed-ack":
        time.sleep(interval)
        exchange_split_messages()
    elif clock_name == "chained-ticks":
        time.sleep(interval)
        for _ in range(3):
            time.sleep(0.1)
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(b"x")
            if clock_name == "explicit-mtime":
                os.utime(file.name, (time.time(), time.time()))
            # The first read of the timestamp comes after the clock has jumped.
            time.sleep(3)
            sleep_until(time.time, os.stat(file.name).st_mtime + interval)


for interval in INTERVALS:
    if send_request():
        sys.exit(0)
    wait_for_retry(interval)
sys.exit(0 if send_request() else 1)
