"""Small HTTP and RTSP cameras on loopback, which can be stalled, stopped and started again."""

import base64
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from fractions import Fraction

import av
import cv2

from tests.clips import numbered_image

PASSWORD = "hunter2"
AUTHORIZATION = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
RATE = 10  # as stamped; frames are sent faster, to keep the tests short


class Camera:
    """Sends numbered frames, on from where it last stopped. Other paths than /live give `files`."""

    def __init__(self, scheme):
        self.scheme = scheme
        self.port = 0
        self.files = {}
        self.requests = []
        self.sent = 0
        self.stalled = False
        self.tls = None

    def address(self, path="/live", password=PASSWORD):
        return f"{self.scheme}://admin:{password}@127.0.0.1:{self.port}{path}"

    def start(self):
        camera, self._stopped = self, threading.Event()

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                with suppress(OSError):
                    camera._serve(self.rfile, self.connection)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self._server = Server(("127.0.0.1", self.port), Handler)
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def _images(self):
        stopped = self._stopped
        while not stopped.wait(0.02):
            if not self.stalled:
                self.sent += 1
                yield numbered_image(self.sent)

    def _serve(self, reader, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while request := reader.readline().decode().split():
            method, path, protocol = request
            lines = iter(lambda: reader.readline().decode().strip(), "")
            headers = dict(line.split(": ", 1) for line in lines)
            self.requests.append(path)

            def reply(extra="", body=b"", status="200 OK", protocol=protocol, headers=headers):
                length = "" if body is None else f"Content-Length: {len(body)}\r\n"
                head = f"{protocol} {status}\r\nCSeq: {headers.get('CSeq', 0)}\r\n{length}{extra}\r\n"
                connection.sendall(head.encode() + (body or b""))

            if headers.get("Authorization") != AUTHORIZATION:
                reply('WWW-Authenticate: Basic realm="camera"\r\n', status="401 Unauthorized")
            elif method == "GET":
                self._get(path, headers, reply, connection)
                return
            else:
                reply(*_RTSP_REPLIES.get(method, ()))
                if method == "PLAY":
                    self._play(connection)
                    return

    def _get(self, path, headers, reply, connection):
        if path == "/live":
            reply("Content-Type: multipart/x-mixed-replace;boundary=next\r\n", None)
            for image in self._images():
                jpeg = cv2.imencode(".jpg", image)[1].tobytes()
                head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                connection.sendall(head.encode() + jpeg + b"\r\n")
        elif path in self.files:
            data = self.files[path]
            first = int(headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            extent = f"Content-Range: bytes {first}-{len(data) - 1}/{len(data)}\r\nConnection: close\r\n"
            reply(extent, data[first:], "206 Partial Content")
        else:
            reply(status="404 Not Found")

    def _play(self, connection):
        """H.264 in RTP, one unit a packet, inside the RTSP connection."""
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt = 96, 64, "yuv420p"
        encoder.time_base, encoder.framerate = Fraction(1, RATE), RATE
        encoder.options = {"tune": "zerolatency", "g": "10"}
        sequence = 0
        for count, image in enumerate(self._images()):
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(image, "bgr24"))
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for unit in units:
                sequence += 1
                kind = 96 | (unit is units[-1]) << 7
                rtp = struct.pack(">BBHII", 0x80, kind, sequence, 1 + count * 90000 // RATE, 1) + unit
                connection.sendall(b"$\0" + struct.pack(">H", len(rtp)) + rtp)


_RTSP_REPLIES = {
    "DESCRIBE": (
        "Content-Type: application/sdp\r\n",
        b"v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n",
    ),
    "SETUP": ("Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n",),
}
