"Stores on a real S3 server: the batches of a local copy, whatever the network does"
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from helpers import TOK, listed, rows_of, sentences
from object_storage import BUCKET, Relay, object_storage
from test_opening import as_folder, numbered

import fastdata as fd
from fastdata import Corpus
from fastdata.corpus import remote

S3 = f's3://{BUCKET}'


@pytest.fixture(scope='module')
def running(tmp_path_factory):
    if not shutil.which('weed'): pytest.skip('This needs SeaweedFS, which `make test` installs')
    with object_storage(tmp_path_factory.mktemp('s3')) as both: yield both


@pytest.fixture
def relay(running):
    _, relay = running
    yield relay
    relay.drop_every.value = 0


@pytest.fixture(scope='module')
def local(running):
    "A corpus that is also in the bucket, as the store `one` and as the folder `parts`"
    texts = TOK.encode_batch(sentences(90))
    corpus = Corpus(texts.tokens, texts.offsets, tok=TOK, meta=pd.DataFrame(dict(id=range(90))))
    corpus.save(f'{S3}/one')
    as_folder(corpus.split([30, 30, 30]), f'{S3}/parts', TOK)
    return corpus


def loader(corpus, task=fd.LMDataset, **options):
    return fd.Loader(task(corpus, 48), 8, shuffle=True, seed=0, **options)


def test_a_url_is_written_to_the_bucket_and_never_to_a_local_folder(relay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = numbered([[2, 1], [3]]).save(f'{S3}/new/x')
    assert stored.is_remote
    with pytest.raises(ValueError, match='pass a string'): stored.save(Path(f'{S3}/x'))
    assert not os.listdir()
    fsspec.filesystem('s3').get(f'{S3}/new/', 'copy/', recursive=True)
    copy = Corpus.open('copy/x')
    assert (copy.digest, copy.meta.id.tolist()) == (stored.digest, ['doc 0', 'doc 1'])
    assert not Corpus.from_seqs([[7]]).save(f'{S3}/new/x').has_mask


def test_files_in_the_bucket_that_are_not_ours_are_left_alone(relay):
    fsspec.filesystem('s3').pipe(f'{S3}/notes.json', b'{"text": "mine"}')
    with pytest.raises(FileExistsError, match='overwrite=True'): Corpus.from_seqs([[1]]).save(f'{S3}/notes')


@pytest.mark.parametrize('where', ['one', 'one.bin', 'parts', 'parts/', 'parts/*.idx', 'par*'])
def test_every_way_to_name_it_gives_the_same_corpus(local, where):
    corpus = Corpus.open(f'{S3}/{where}')
    assert rows_of(corpus) == rows_of(local)
    assert corpus.tok.describe() == TOK.describe()
    assert corpus.trace([89, 0]).id.tolist() == [89, 0]


@pytest.mark.parametrize('task', [fd.LMDataset, fd.DocumentDataset, fd.PackedDataset, fd.MaskedLMDataset])
def test_the_batches_are_those_of_a_local_copy_and_either_resumes_the_other(local, task):
    ours, theirs = (loader(corpus.split(0.2, seed=0)[0], task) for corpus in (Corpus.open(f'{S3}/parts'), local))
    assert listed(ours) == listed(theirs)
    batches = iter(theirs)
    next(batches)
    ours.load_state_dict(theirs.state_dict())
    assert listed(ours) == listed(batches)


@pytest.mark.parametrize('start', ['fork', 'spawn'])
def test_workers_make_their_own_connections(local, start):
    ours = loader(Corpus.open(f'{S3}/parts'), num_workers=1, multiprocessing_context=start)
    assert listed(ours) == listed(loader(local))


def test_bare_files_and_megatrons_stores_open_there_too(relay, tmp_path):
    np.save(tmp_path / 'a.npy', np.arange(9))
    Corpus.from_seqs([[1], [2, 3]]).save(tmp_path / 'b')
    for name in 'a.npy', 'b.bin', 'b.idx': fsspec.filesystem('s3').put_file(tmp_path / name, f'{S3}/theirs/{name}')
    corpus = Corpus.open([f'{S3}/theirs/a.npy', f'{S3}/theirs/', tmp_path / 'b'])
    assert rows_of(pickle.loads(pickle.dumps(corpus))) == [list(range(9)), [1], [2, 3], [1], [2, 3]]


def test_little_is_fetched_beyond_the_tokens_that_are_used(relay):
    n = 2**22
    as_folder([Corpus(np.arange(n).astype(np.uint16), np.arange(0, n + 1, 64))], f'{S3}/large')
    before = relay.bytes_sent.value
    dl = fd.Loader(fd.LMDataset(Corpus.open(f'{S3}/large'), 4096), 16, shuffle=True, seed=0)
    dl.load_state_dict(dl.state_dict())
    x, y = dl.one_batch()
    assert ((x + 1) % 2**16 == y).all()
    assert 2 * x.numel() < relay.bytes_sent.value - before < 1.2 * 2 * x.numel()


def test_rows_from_all_over_a_long_remote_index_are_right(relay):
    lens = np.random.default_rng(0).integers(0, 4, 20_000)
    local = Corpus(np.zeros(lens.sum(), np.uint8), np.append(0, lens.cumsum()))
    rows = np.array([19_999, 4095, 4096, 0, 4097, 8191, 12_288, 4096])
    found = as_folder(local.split([9000, 11_000]), f'{S3}/rows').spans(rows)
    assert (found.starts.tolist(), found.lengths.tolist()) == (local.offsets[rows].tolist(), lens[rows].tolist())


def test_dropped_connections_change_nothing(local, relay):
    relay.drop_every.value = 7
    before = relay.dropped.value
    stored = local.save(f'{S3}/dropped')
    assert listed(loader(stored)) == listed(loader(local))
    assert relay.dropped.value > before + 5


def test_a_store_that_is_replaced_at_the_same_size_is_never_served(relay):
    tokens = np.zeros(100_000, np.uint8)
    stored = Corpus(tokens, [0, len(tokens)]).save(f'{S3}/replaced')
    sent = pickle.dumps(stored)
    tokens[1000] = 1
    Corpus(tokens, [0, len(tokens)]).save(f'{S3}/replaced')
    with pytest.raises(ValueError, match='has been replaced'): stored.stream(990, 1010)
    with pytest.raises(ValueError, match='has been replaced'): pickle.loads(sent)
    stored = Corpus.open(f'{S3}/replaced')
    fsspec.filesystem('s3').pipe(f'{S3}/replaced.bin', bytes(10))
    with pytest.raises(ValueError, match='has been replaced'): stored.stream(5000, 6000)


def test_a_missing_store_is_an_error_at_once(relay):
    before = relay.requests.value
    with pytest.raises(FileNotFoundError, match='no store at s3://corpora/none'): Corpus.open(f'{S3}/none')
    assert relay.requests.value - before < 15


def test_training_outlasts_a_restart_of_the_server(local, running):
    server, _ = running
    ours = loader(Corpus.open(f'{S3}/parts'))
    ours.one_batch()
    server.kill()
    with ThreadPoolExecutor(1) as pool:
        batches = pool.submit(listed, ours)
        server.start()
        assert batches.result() == listed(loader(local))


def test_a_short_answer_is_asked_for_again_and_never_served(monkeypatch):
    stored = Corpus.from_seqs([range(100)]).save('memory://short/a')
    system = type(fsspec.filesystem('memory'))
    missing = [3, 1, 0]

    def cat_file(self, path, start, end, real=system.cat_file):
        return real(self, path, start, end - (missing.pop(0) if missing else 1))

    monkeypatch.setattr(system, 'cat_file', cat_file)
    assert stored.tokens.tolist() == list(range(100))
    monkeypatch.setattr(remote, 'PATIENCE', 0.1)
    with pytest.raises(ConnectionError, match='99 of 100 bytes came'): stored.stream(0, 100)


def test_a_cache_in_front_of_a_url_is_passed_by():
    for ids in [1], [2]:
        Corpus.from_seqs([ids]).save('simplecache::memory://chained/a')
        assert rows_of(Corpus.open('simplecache::memory://chained/*')) == [ids]


def test_plain_http_is_retried_too_and_a_failure_is_not_taken_for_a_missing_file(local, running):
    server, _ = running
    web = Relay(server.ports['filer.port'])
    try:
        web.drop_every.value = 3
        for name in 'one', 'parts':
            corpus = Corpus.open(f'{web.endpoint}/buckets/{BUCKET}/{name}')
            assert rows_of(corpus) == rows_of(local)
            assert corpus.tok.describe() == TOK.describe()
    finally:
        web.close()


@pytest.mark.parametrize('name', ['one', 'parts'])
def test_the_one_call_loaders_take_a_url(local, name):
    ours, theirs = (fd.lm_dls(source, 48, bs=8, seed=0) for source in (f'{S3}/{name}', local))
    assert listed(ours.train) == listed(theirs.train)
    assert listed(ours.valid) == listed(theirs.valid)
