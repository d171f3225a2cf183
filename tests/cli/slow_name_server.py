"""A name server on 127.0.0.53 that takes 3 s to say that any name is 127.0.0.2."""

import socket
import struct
import threading

server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.53", 53))
print("ready", flush=True)
while True:
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    wants_ipv4 = question.endswith(struct.pack("!HH", 1, 1))
    header = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0)
    record = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton("127.0.0.2")
    threading.Timer(3, server.sendto, [header + question + record * wants_ipv4, client]).start()
