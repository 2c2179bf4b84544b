"""What passes is retried, what lasts is named, and no secret shows."""

import logging
import pickle
import random
import socket
import ssl
import subprocess
import traceback
import warnings
from collections import Counter

import pytest
from remote_tools import batches, flip, size_of
from servers import HttpServer

from shardio import DatasetError, ShardDataset, StorageError, UsageError
from shardio.store.remote import files as remote
from shardio.store.remote import fsspec_client, http_client, prefix
from shardio.store.url import public


@pytest.fixture(autouse=True)
def short_stalls(monkeypatch):
    monkeypatch.setattr(http_client, "STALL", 0.5), monkeypatch.setattr(fsspec_client, "STALL", 0.5)
    monkeypatch.setattr(fsspec_client, "SLOWEST", 1 << 26)


@pytest.fixture(params=["http", "aiohttp", "s3"])
def reach(request, server, monkeypatch):
    """The faulty server by each client: to read from a bucket takes nothing but ranges."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    if request.param != "s3":
        options = {"client_kwargs": {}} if request.param == "aiohttp" else {}
        return {"source": f"{server.url}/shards?token=1", "storage_options": options}
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": server.url}
    return {"source": "s3://shards", "storage_options": options}


def on_tars(fault):
    return lambda request: fault if request.path.endswith(".tar") else None


def first_attempts(server, fault, count):
    def decide(request):
        earlier = sum(r.path == request.path and r.size > 0 for r in server.log)
        return fault if request.size and earlier < count else None

    return decide


@pytest.mark.parametrize("fault", ["reset", "stall", "short", "unsized", 500, 503, 429])
def test_passing_faults_change_nothing(server, reach, shards, fault):
    server.fault = first_attempts(server, fault, 1 if fault == "stall" else 2)
    state = random.getstate()
    assert batches(**reach, fields=["audio"]) == batches(shards, fields=["audio"])
    assert {r.path for r in server.log if r.fault == fault} == {r.path for r in server.log}
    assert random.getstate() == state


def test_random_faults_with_workers(large, large_shards, small_windows):
    rng = random.Random(0)
    large.fault = lambda request: rng.choice([None, None, None, None, "short", "reset", 502])
    assert batches(f"{large.url}/shards", 3) == batches(large_shards)


def test_a_broken_reply_is_continued_where_it_broke_off(server, shards):
    server.fault = lambda request: "unsized" if request.path.endswith(".tar") and request.size > 1 else None
    assert batches(f"{server.url}/shards") == batches(shards)
    assert sum(r.size // 2 for r in server.log if r.fault) <= size_of(shards, "*.tar")


def test_bits_that_flip_on_the_way_are_fetched_again(server, shards):
    attempts = first_attempts(server, "flip", 1)
    server.fault = lambda request: not request.path.endswith(".json") and attempts(request)
    assert batches(f"{server.url}/shards", fields=["features"]) == batches(shards, fields=["features"])


def test_pauses_grow(server, pauses, monkeypatch, caplog):
    dataset, slept = ShardDataset(f"{server.url}/shards"), []
    server.fault = lambda request: 503
    monkeypatch.setattr(prefix, "time", type("Clock", (), {"sleep": slept.append, "monotonic": float}))
    store = dataset.schedule.selection.stores[0]
    with pytest.raises(StorageError, match=r"several attempts \(HTTP 503\)"):
        store.column("speaker")
    assert all(most / 2 <= pause <= most for pause, most in zip(slept, pauses, strict=True))
    assert slept[-1] > 40 * slept[0] and "HTTP 503. Trying again." in caplog.text


@pytest.mark.parametrize("where", ["/cuts-", "/index/"])
@pytest.mark.parametrize(("fault", "cause"), [(503, "after several attempts"), (403, "access is denied")])
def test_a_lasting_failure_is_not_skipped_as_damage(server, reach, fault, cause, where):
    server.fault = lambda request: fault if where in request.path else None
    with pytest.raises(StorageError, match=f"{where}.* cannot be read.*{cause}"):
        batches(**reach, on_error="skip", fields=["audio"], where=lambda c: c.score < 0.25)


def test_a_server_that_stalls_for_good_is_given_up(server, monkeypatch):
    monkeypatch.setattr(prefix, "GIVE_UP", 0.2)
    server.fault = lambda request: "stall"
    with pytest.raises(StorageError, match="TimeoutError"):
        ShardDataset(f"{server.url}/shards")
    assert len(server.log) == 1


def test_an_outage_is_not_waited_out_for_each_index(server, monkeypatch):
    monkeypatch.setattr(remote, "CONNECTIONS", 1)
    server.fault = lambda request: 503 if "/index/" in request.path else None
    with pytest.raises(StorageError):
        batches(f"{server.url}/shards")
    assert len({request.path for request in server.log if request.fault}) <= 2


def test_errors_cross_from_workers(server):
    server.fault = on_tars(403)
    with pytest.raises(StorageError, match="HTTP 403"):
        batches(f"{server.url}/shards", 2)
    assert max(Counter((r.path, r.offset) for r in server.log).values()) <= 4, "twice in each worker"


def test_a_server_that_ignores_ranges(server, reach):
    server.fault = lambda request: "whole"
    with pytest.raises(StorageError, match="ignores range requests"):
        batches(**reach, on_error="skip")


def test_no_server_and_no_dataset(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match="Connection refused"):
            ShardDataset(f"http://127.0.0.1:{unused.getsockname()[1]}/shards")
    with pytest.raises(DatasetError, match=r"/nothing is not a dataset: it has no shardio.json \(HTTP 404\)"):
        ShardDataset(f"{server.url}/nothing")
    assert len(server.log) == 1
    with pytest.raises(UsageError, match="Protocol not known: nosuch"):
        ShardDataset("nosuch://bucket/shards")
    with pytest.raises(StorageError, match=r"'heders'.*storage_options"):
        ShardDataset(f"{server.url}/shards", storage_options={"heders": {}})


@pytest.mark.parametrize(
    ("damage", "cause", "lost"),
    [
        (lambda path: path.unlink(), r"is missing \(HTTP 404\)", 16),
        (lambda path: path.write_bytes(path.read_bytes()[:-1024]), "has .* bytes, not", 16),
        (lambda path: flip(path, 9000), "is damaged", 1),
    ],
)
def test_damage_on_the_server(server, damage, cause, lost):
    tar = min(server.folder.glob("shards/cuts-*.tar"))
    damage(tar)
    with pytest.raises(DatasetError, match=f"{server.url}/shards/{tar.name} {cause}"):
        batches(f"{server.url}/shards")
    with pytest.warns(UserWarning, match=cause):
        kept = batches(f"{server.url}/shards", on_error="skip")
    assert sum(len(batch[0]) for batch in kept) == 150 - lost


@pytest.mark.parametrize("fault", [None, 400, 403, 404, 503, "whole", "flip"])
def test_credentials_reach_the_server_and_nothing_else(server, fault, tmp_path, temporary, caplog):
    caplog.set_level(logging.DEBUG)
    word = "".join(["hunter", "2"])  # tracebacks quote this file
    query = f"sig={word}%2B%2F%3D"
    url = f"{server.url.replace('//', f'//me:{word}@')}/shards?{query}"
    options = {"storage_options": {"headers": {"X-Key": word}}, "cache_dir": tmp_path / "cache"}
    dataset = ShardDataset(url, max_duration=12, fields=["audio"], on_error="skip", **options)
    shown = []
    server.fault = on_tars(fault)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            shown += [repr(pickle.dumps(batch)) for batch in dataset]
        except (DatasetError, StorageError) as error:
            shown += traceback.format_exception(error)
            while error := error.__context__:
                shown.append(repr(error))
    shown += map(str, warned)  # all that is left if every cut is skipped
    assert shown and (fault is None or f"{server.url}/shards/" in str(shown))
    shown += [dataset, dataset.state_dict(), caplog.text, *tmp_path.rglob("*")]
    shown += temporary.rglob("*")
    assert word not in str(shown)
    assert {(r.query, r.authorization) for r in server.log} == {(query, "Basic bWU6aHVudGVyMg==")}


def test_redirects_are_followed_and_take_no_credentials_to_another_host(server, shards, caplog):
    caplog.set_level(logging.DEBUG)
    with HttpServer(server.folder) as front:
        front.fault, front.moved_to = lambda request: 307, server.url
        url = f"{front.url.replace('//', '//me:pass@')}/shards?token=hunter2"
        assert batches(url) == batches(shards)
    assert all(r.authorization for r in front.log) and not any(r.authorization for r in server.log)
    assert server.sent() <= size_of(shards) and "hunter2" not in caplog.text


def test_https(server, shards, tmp_path, program, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = HttpServer(server.folder)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    with secure:
        url = f"{secure.url.replace('http', 'https')}/shards"
        with pytest.raises(StorageError, match="certificate is not trusted"):
            ShardDataset(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert batches(url, 2) == batches(shards)


def test_a_url_that_does_not_parse_shows_no_secret(server):
    url = server.url.replace("//", "//127.0.0.1:pass/word@")
    with pytest.raises(StorageError, match="Check the URL") as caught:
        ShardDataset(url)
    assert "word" not in str(caught.value) and caught.value.__context__ is None


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8443/a?token=x#y", "https://host:8443/a"),
        ("https://token@host/a", "https://host/a"),
        ("s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"),
        ("http://host:80/a@b?mail=me@secret", "http://host:80/a@b"),
        ("http://[::1]:80/a?token=x", "http://[::1]:80/a"),
        ("zip://a::https://me:pass@host/b.zip?token=x", "zip://a::https://host/b.zip"),
        ("abfs://container@account/a?sig=x", "abfs://container@account/a"),
    ],
)
def test_public(url, shown):
    assert public(url) == shown
