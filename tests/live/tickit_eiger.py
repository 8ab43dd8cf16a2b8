"""Has tickit-devices serve three images on loopback, until its input closes. It runs in tickit's own environment."""

import asyncio
import sys

import aiozmq
import zmq
from tickit.adapters.io import ZeroMqPushIo
from tickit_devices.eiger.data.dummy_image import Image
from tickit_devices.eiger.eiger_settings import EigerSettings
from tickit_devices.eiger.stream.eiger_stream import EigerStream
from tickit_devices.eiger.stream.eiger_stream_2 import EigerStream2


async def on_free_port(host, _port):
    socket = await aiozmq.create_zmq_stream(zmq.PUSH, bind=f"tcp://{host}:*")
    print(*socket.transport.bindings(), flush=True)
    return socket


async def serve(stream, detail):
    settings, sender = EigerSettings(nimages=3), ZeroMqPushIo("127.0.0.1", 0, on_free_port)
    stream.begin_series(settings, 1, detail)
    for index in range(settings.nimages):
        shape = settings.x_pixels_in_detector, settings.y_pixels_in_detector
        stream.insert_image(Image.create_dummy_image(index, shape), 1)
        await sender.send_message(list(stream.consume_data()))
    stream.end_series(1)
    await sender.send_message(list(stream.consume_data()))
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(serve(EigerStream() if sys.argv[1] == "1" else EigerStream2(), sys.argv[2]))
