"""What is fuzzed. Each target makes one hostile input in a folder, and yields the calls that read it."""

import functools
import io
import itertools
import json
import struct
import tarfile

import msgspec
import mutations
import numpy as np
import soundfile
import zstandard
from click.testing import CliRunner
from forgery import FROZEN, Forgery, with_tar_checksum

import shardio
from shardio.codecs import arrays
from shardio.interop.convert import FORMATS, convert
from shardio.maintenance.add_table import add_table
from shardio.maintenance.adopt import adopt
from shardio.maintenance.rebuild import rebuild
from shardio.maintenance.verify import verify
from shardio.sources.tars import walk
from shardio.store import tar as our_tar
from shardio.store.checksum import checksum
from shardio.store.files import Access
from shardio_cli import main

LAYERS = ["cuts", "features", "tokens", "score"]
OPTIONS = [
    {},
    {"max_duration": 0.5},
    {"max_cuts": 5, "on_error": "skip"},
    {"max_duration": 2, "sample_rate": 16000, "rank": 1, "world_size": 2},
    {"max_cuts": 4, "shuffle": False, "where": lambda c: (c.duration > 0) & (c.speaker != "s0")},
]
EXPORT = {"jobs": 1, "progress": False}


def load(dataset, state=None, **options):
    batches = shardio.ShardDataset(dataset, seed=7, **options)
    if state is not None:
        batches.load_state_dict(state)
    return len(batches), list(itertools.islice(batches, 20))


def uses(rng, path):
    """The loader, and one of the other things that people do with a dataset."""
    yield lambda: load(path, **rng.choice(OPTIONS))
    (path.parent / "table").write_text("u1 1.5\n")
    yield rng.choice(
        [
            lambda: load(path, **rng.choice(OPTIONS)),
            lambda: shardio.open(path)[rng.choice(["u3", "u9", 0, -1])],
            lambda: list(verify(path, decode=True, jobs=1)),
            lambda: CliRunner().invoke(main, [rng.choice(["info", "ls"]), str(path)], catch_exceptions=False),
            lambda: convert(path, path.parent / "out", rng.choice(sorted(FORMATS)), jobs=1),
            lambda: add_table(path, Access(), "snr", str(path.parent / "table"), jobs=1),
            lambda: rebuild(path, jobs=1),
        ]
    )


def manifest(rng, folder):
    forgery = Forgery(folder)
    if rng.random() < 0.5:
        forgery.manifest["fields"] = mutations.of_tree(rng, forgery.manifest["fields"])
        return uses(rng, forgery.seal())
    return uses(rng, forgery.seal(mutations.of_json(rng, json.dumps(forgery.manifest).encode())))


def index(rng, folder):
    forgery, place, way = Forgery(folder), (rng.randrange(3), rng.choice(LAYERS)), rng.random()
    tree, file = forgery.index(*place), forgery.layer(*place)["index"]
    if way < 0.1:
        forgery.write(file, mutations.of_bytes(rng, forgery.read(file)))
    elif way < 0.2:
        forgery.write(file, zstandard.compress(mutations.of_bytes(rng, msgspec.msgpack.encode(tree))))
    elif way < 0.35:
        forgery.write_index(*place, mutations.of_tree(rng, tree))
    else:
        if tree["values"] and way < 0.7:
            (values,) = tree["values"].values()
            values[0] = mutations.of_json(rng, values[0])
        else:
            name = rng.choice(sorted(tree["members"]))
            tree["members"][name] = mutations.of_words(rng, tree["members"][name], 8)
        forgery.write_index(*place, tree)
    return uses(rng, forgery.seal())


def columns(rng, folder):
    forgery = Forgery(folder)
    found = forgery.manifest["columns"]
    for name in rng.sample(sorted(found), rng.choice([1, 2, 4])):
        if "file" in found[name] and rng.random() < 0.8:
            data, size = forgery.read(found[name]["file"]), int(found[name]["dtype"][-1])
            changed = mutations.of_words(rng, data, size) if rng.random() < 0.9 else data[:-size]
            forgery.write(found[name]["file"], changed)
        else:
            constant = rng.choice([*mutations.NUMBERS, -1, 0.5, 1e308])
            found[name] = {"dtype": rng.choice(["<u4", "<u4", "<u8", "<f8"]), "constant": constant}
    if rng.random() < 0.1:  # very many cuts, in columns that take no room
        found.update(
            {name: {"dtype": found[name]["dtype"], "constant": 8000} for name in found if name != "ids"}
        )
        forgery.manifest["shards"][0]["cuts"] = rng.choice(mutations.NUMBERS)
    return uses(rng, forgery.seal())


def _inside(rng, data):
    """Half of the time, the change is made under the compression."""
    head, magic, rest = data.partition(b"\x28\xb5\x2f\xfd")
    if not magic or rng.random() < 0.5:
        return mutations.of_bytes(rng, data)
    return head + zstandard.compress(mutations.of_bytes(rng, zstandard.decompress(magic + rest)))


def members(rng, folder):
    forgery, field = Forgery(folder), rng.choice(["audio", "features", "tokens"])
    forgery.change_member(rng.randrange(3), field, rng.randrange(3), functools.partial(_inside, rng))
    return uses(rng, forgery.seal())


def array_codec(rng, folder):
    shape = rng.choice([(), (0,), (40,), (9, 5), (3, 2, 2)])
    values = np.cumsum(np.arange(np.prod(shape)) % 7).reshape(shape).astype(rng.choice("?bhiqefdF"))
    npy = io.BytesIO()
    np.save(npy, values)
    data = _inside(rng, rng.choice([npy.getvalue(), arrays.encode(values), arrays.encode(values, 1 / 32)]))
    return [lambda: arrays.header(data), lambda: arrays.decode(data)]


@functools.cache
def _wav():
    file = io.BytesIO()
    soundfile.write(file, np.arange(800, dtype=np.int16), 8000, format="WAV")
    return file.getvalue()


def other_tars(rng, folder):
    file, long = io.BytesIO(), "語" * 50
    with tarfile.open(
        fileobj=file, mode="w", format=rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    ) as tar:
        for name, data in {
            "a.wav": _wav(),
            "a.json": b'{"text": "x", "n": 1}',
            f"{long}.wav": _wav(),
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    blocks = [file.getvalue()[start : start + 512] for start in range(0, file.tell(), 512)]
    at = rng.choice([n for n, block in enumerate(blocks) if b"ustar" in block or b"ustar" in blocks[n - 1]])
    if b"ustar" in blocks[at]:
        start, stop = rng.choice([(0, 100), (124, 136), (156, 157), (257, 265), (345, 500)])
        number = rng.choice(mutations.NUMBERS)
        garbled, path = mutations.of_bytes(rng, blocks[at][start:stop]), rng.choice(mutations.PATHS).encode()
        new = rng.choice(
            [
                garbled,
                path,
                b"%011o" % number,
                b"\x80" + number.to_bytes(11, "big"),
                rng.choice([b"x", b"L", b"g", b"5"]),
            ]
        )
        blocks[at] = with_tar_checksum(
            blocks[at][:start] + new.ljust(512, b"\0")[: stop - start] + blocks[at][stop:]
        )
    else:
        blocks[at] = mutations.of_text(rng, blocks[at].rstrip(b"\0")).ljust(512, b"\0")[:512]
    (folder / "a.tar").write_bytes(b"".join(blocks))
    yield lambda: list(walk(str(folder / "a.tar"), lambda name: True))
    yield lambda: adopt([folder / "a.tar"], folder / "index", on_error="skip", jobs=1)
    yield lambda: load(folder / "index")


def own_tars(rng, folder):
    path = Forgery(folder).path
    (path / "shardio.json").unlink()
    file = path / f"{rng.choice(LAYERS)}-{rng.randrange(3):06d}.tar"
    with tarfile.open(file) as tar:
        label = tar.pax_headers["comment"].encode()
        parts = [[m.name, tar.extractfile(m).read(), m.linkname.encode()[21:]] for m in tar]
    part, way = rng.choice(parts), rng.random()
    if way < 0.5:
        label = mutations.of_json(rng, label)
    elif way < 0.7:
        part[1] = mutations.of_json(rng, part[1]) if part[0].endswith("json") else _inside(rng, part[1])
    elif way < 0.8:
        part[2] = b" %d %d %d" % tuple(rng.choices(mutations.NUMBERS, k=3))
    elif way < 0.9:
        part[0] = rng.choice([rng.choice(parts)[0], *mutations.PATHS[:6], "u1.audio", "u1."])
    else:
        rng.shuffle(parts)
    body = [
        our_tar.header(name, len(d), checksum(d), note=note) + d + our_tar.padding(len(d))
        for name, d, note in parts
    ]
    file.write_bytes(our_tar.label(msgspec.Raw(label)) + b"".join(body) + our_tar.END)
    yield lambda: rebuild(path, jobs=1)
    yield from uses(rng, path)


def cursors(rng, folder):
    state = json.loads((FROZEN / "cursor.json").read_text())

    def layout():
        if rng.random() < 0.7:
            return rng.choice(["1", "2::1", "1:0.4", "3:0.5:2:9", "1::2"])
        values = [*mutations.NUMBERS, "", "", "", 0.4, 0.2, "nan", "inf", 1e-320, 1e308, -1]
        return ":".join(map(str, [rng.choice([1, 2, 3, 2**17]), *rng.choices(values, k=rng.randrange(4))]))

    if rng.random() < 0.5:
        state = mutations.of_tree(rng, state)
    else:
        history = " ".join(
            f"{layout()}@{rng.choice([1, 1, 2, 0])}" for _ in range(rng.choice([0, 1, 2, 3000]))
        )
        state |= {"layout": layout(), "earlier": history, "epoch": rng.choice(mutations.NUMBERS[:12])}
    yield lambda: load(FROZEN / "dataset", state, **rng.choice(OPTIONS[:3]))


def kaldi(rng, folder):
    matrix = rng.choice(
        [
            b"\0BFM " + struct.pack("<bibi", 4, 5, 4, 2) + bytes(40),
            b"\0BCM " + struct.pack("<ffii", 0, 1, 5, 2) + bytes(range(26)),
            b"\0BCM2 " + struct.pack("<ffii", 0, 1, 5, 2) + bytes(20),
            b" [\n 1 2\n 3 4\n 5 6 ]\n",
        ]
    )
    files = {
        "wav.scp": b"r1 a.wav\nr2 sox a.wav -t wav - remix 1 |\nr3 wav.ark:3\n",
        "segments": b"u1 r1 0 0.05\nu2 r2 0.01 -1\nu3 r3 0 0.1 0\n",
        "text": b"u1 one two\nu2\nu3 x\n",
        "utt2spk": b"u1 s\nu2 s\nu3 t\n",
        "spk2gender": b"s f\nt m\n",
        "utt2dur": b"u1 0.05\nu2 0.09\nu3 0.1\n",
        "reco2file_and_channel": b"r1 a A\nr2 a A\nr3 a A\n",
        "frame_shift": b"0.01\n",
        "feats.scp": b"u1 feats.ark:0\nu2 feats.ark:0[0:2]\nu3 feats.ark:0[1:2,0:1]\n",
        "feats.ark": matrix,
        "wav.ark": b"r3 " + _wav(),
    }
    for name in rng.sample(sorted(files), rng.choice([1, 1, 2])):
        files[name] = mutations.of_text(rng, files[name])
    gone = rng.choice([[], [], ["wav.scp", "segments", "reco2file_and_channel"], ["feats.scp"]])
    for name, data in {**files, "a.wav": _wav()}.items():
        if name not in gone:
            (folder / name).write_bytes(data)
    yield lambda: shardio.export(folder, folder / "out", on_error=rng.choice(["fail", "skip"]), **EXPORT)
    yield lambda: load(folder / "out", max_cuts=3)


TARGETS = {
    f.__name__: f
    for f in (manifest, index, columns, members, array_codec, other_tars, own_tars, cursors, kaldi)
}
