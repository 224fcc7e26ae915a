"""This machine posing as a remote Docker host, for the real `ssh` program and one fresh key."""

import os
import shlex
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import paramiko

from tests.support.tools import tool


class _Host(paramiko.ServerInterface):
    def __init__(self, key, forwarded):
        self._key, self._forwarded, self.ports = key, forwarded, {}
        self._environment = {"PATH": os.environ["PATH"]}

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self._key else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel_id):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        if command != b"docker system dial-stdio":
            return False
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.Popen(command.split(), stdin=theirs, stdout=theirs, env=self._environment)
        _join(channel, ours)
        return True

    def check_channel_direct_tcpip_request(self, channel_id, origin, destination):
        self._forwarded.append(destination)
        self.ports[channel_id] = destination[1]
        return paramiko.OPEN_SUCCEEDED


def _in_background(job, *arguments):
    threading.Thread(target=job, args=arguments, daemon=True).start()


def _join(channel, connection):
    def copy(source, sink):
        with suppress(OSError, EOFError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError, EOFError):
            sink.shutdown(socket.SHUT_WR)

    _in_background(copy, channel, connection)
    _in_background(copy, connection, channel)


def _session(transport, host):
    transport.start_server(server=host)
    channels = []  # A channel closes when it is collected.
    while transport.is_active():
        if channel := transport.accept(1):
            channels.append(channel)
            if port := host.ports.pop(channel.get_id(), None):
                try:
                    _join(channel, socket.create_connection(("127.0.0.1", port)))
                except OSError:
                    channel.close()


@contextmanager
def ssh_host(folder, monkeypatch):
    """Point DOCKER_HOST at it, and yield the destinations that it is asked to forward to."""
    key, forwarded, transports = paramiko.ECDSAKey.generate(), [], []
    key.write_private_key_file(folder / "key")
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}\n")
    options = ["-F", "none", "-i", f"{folder}/key", "-o", f"UserKnownHostsFile={folder}/known"]
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join([tool("ssh"), *options])} "$@"\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", f"ssh://tester@127.0.0.1:{port}")

    def accept():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(key)
                _in_background(_session, transport, _Host(key, forwarded))

    _in_background(accept)
    try:
        yield forwarded
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()
        for transport in transports:
            transport.close()
