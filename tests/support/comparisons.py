"""Comparisons with made-up figures, and files that hold a workflow."""

import struct
import zlib

from app.workflow.comparison import Arm, Comparison, Picture, PicturePair

ROUTED = [
    {"backend": "sageup-mma", "reason": "", "calls": 80},
    {"backend": "pytorch", "reason": "fastest", "calls": 80},
]


def png(*chunks, colour=(40, 140, 90)):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header, rows = struct.pack(">IIBBBBB", 3, 2, 8, 2, 0, 0, 0), zlib.compress((b"\0" + bytes(colour) * 3) * 2)
    parts = [(b"IHDR", header), *chunks, (b"IDAT", rows), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


def arm(*runs, served=ROUTED, **memory):
    """Each run is its steps' seconds."""
    rest = {"gpu_clock": True, "peak_vram": 9e9, "total_vram": 24e9, "offloaded": 0, "counts": {"served": served}}
    return Arm.of([{"steps": steps, "seconds": sum(steps) + 1} | rest | memory for steps in runs])


def comparison(before=None, after=None, name="Wan.png", title="Save Image", flaws=(None, None)):
    pair = PicturePair(title, Picture(png(colour=(150, 90, 60)), flaws[0]), Picture(png(), flaws[1]), 0.97)
    before, after = before or arm([3, 3], [3.1, 3.1]), after or arm([2, 2], [2.05, 2.05])
    return Comparison(name, "NVIDIA GeForce RTX 4090", "0.30.0", "2.9.1", before, after, (pair,))
