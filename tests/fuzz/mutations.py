"""Seeded changes to bytes, to tables of numbers, and to decoded JSON or msgpack."""

import copy
import json

import numpy as np

NUMBERS = [
    0,
    1,
    2,
    3,
    255,
    512,
    8000,
    65536,
    *(2**n + d for n in (20, 24, 28, 31, 32, 50, 63) for d in (-1, 0)),
]
PATHS = ["../secret", "/secret", "..", ".", "index", "a/../../secret", "a\0b", "x" * 5000, "secret"]
WORDS = [
    "",
    "audio",
    "array",
    "value",
    "cuts",
    "features",
    "tokens",
    "text",
    ".json",
    "ids",
    "語",
    "<u4",
    "<f8",
]
DTYPES = [
    "O",
    "V999999999",
    "U8",
    "M8[s]",
    "(99999,99999)f4",
    "i4,i4",
    ">f4",
    "bool",
    "complex64",
    "float128",
    "uint8",
]
ODD = [None, True, -1, 2**64 - 1, 0.5, 1e308, -1e308, 1e-320, [], {}, [[]], {"": None}]
PIECES = [
    b"\0",
    b"\n",
    b" ",
    b"\xff",
    b"-",
    b"-1",
    b"9" * 20,
    b"nan",
    b"inf",
    b"1e999",
    b"[" * 3000,
    b"|",
    b":",
    b"@",
]


def of_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(data), rng.choice([32, 1 << 30])) + 1)  # headers get half of all changes
        span, width = rng.choice([1, 1, 2, 4, 30]), rng.choice([1, 2, 4, 8])
        at, stop, new = rng.choice(
            [
                (at, at + span, rng.randbytes(span)),
                (at, at + width, (rng.choice(NUMBERS) % 256**width).to_bytes(width, "little")),
                (at, at + 1, bytes([byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]])),
                (at, at + rng.choice([0, span]), rng.choice(PIECES)),
                (at, at + rng.choice([span, span, len(data)]), b""),
                (at, at, data[rng.randrange(len(data) + 1) :][:span]),
            ]
        )
        data[at:stop] = new
    return bytes(data)


def of_words(rng, data, size):
    words = np.frombuffer(data, f"<u{size}").copy()
    for _ in range(rng.choice([1, 1, 3])):
        place = rng.choice([rng.randrange(len(words))] * 5 + [slice(None)])
        near = int(rng.choice(words)) + rng.choice([-1, 0, 1])
        words[place] = rng.choice([near, rng.choice(NUMBERS), rng.getrandbits(64)]) % 256**size
    return words.tobytes()


def of_text(rng, text):
    """One of its words replaced, or else any change to its bytes."""
    words = text.split(b" ")
    words[rng.randrange(len(words))] = str(rng.choice([*NUMBERS, *PATHS, *ODD])).encode()
    return rng.choice([b" ".join(words), of_bytes(rng, text)])


def of_tree(rng, tree):
    tree = copy.deepcopy(tree)
    for _ in range(rng.choice([1, 1, 2, 3])):
        slots = list(_slots(tree))
        if not slots:
            break
        # By name first, so that a setting that occurs once is changed as often as one that every shard has.
        name = rng.choice(sorted({str(key) for _, key in slots}))
        owner, key = rng.choice([slot for slot in slots if str(slot[1]) == name])
        way = rng.random()
        if way < 0.1:
            del owner[key]
        elif way < 0.15 and isinstance(owner, dict):
            owner[rng.choice(WORDS + PATHS)] = owner.pop(key)
        elif way < 0.3:
            other, its_key = rng.choice(
                [slot for slot in slots if type(slot[0][slot[1]]) is type(owner[key])]
            )
            owner[key] = copy.deepcopy(other[its_key])
        else:
            owner[key] = _changed(rng, key, owner[key])
    return tree


def of_json(rng, data):
    return json.dumps(of_tree(rng, json.loads(data))).encode() if rng.random() < 0.8 else of_bytes(rng, data)


def _slots(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else []:
        yield tree, key
        yield from _slots(tree[key])


def _changed(rng, key, value):
    if rng.random() < 0.25 or not isinstance(value, int | float | str | bytes):
        return copy.deepcopy(rng.choice(ODD + NUMBERS[:3] + WORDS[:2]))
    if isinstance(value, bytes):
        return of_bytes(rng, value)
    if isinstance(value, str):
        garbled = of_bytes(rng, value.encode()).decode(errors="replace")
        return rng.choice([garbled, rng.choice({"dtype": DTYPES, "path": PATHS}.get(key, WORDS))])
    return rng.choice([rng.choice(NUMBERS), value - 1 if value else 1, min(value * 2, 2**62)])
