"Many parts, cold disks and object storage, beside litdata and grain"
import os
import resource
from itertools import islice
from pathlib import Path
from shutil import rmtree
from time import perf_counter, sleep

import numpy as np
import psutil

import fastdata as fd
from fastdata.corpus.manifest import write_manifest, write_part
from tests.object_storage import BUCKET, KEY, SECRET, object_storage, pointed_at

from .causal import stacked_slices
from .inputs import byte_ids
from .timing import BS, SL, looping, medians, race, row

REMOTE_BS = 16
REMOTE_SL = 4096
REMOTE = f'Remote, {REMOTE_BS} x {REMOTE_SL}'


def documents(text, n_tokens):
    "The text's bytes, over and over, in documents of 3,000"
    return fd.Corpus(np.resize(byte_ids(text.raw), n_tokens), [*range(0, n_tokens, 3000), n_tokens])


def in_parts(corpus, folder, n):
    pieces = corpus.split([1 / n] * n) if n > 1 else [corpus]
    written = [write_part(folder, f'part-{i:04}', piece.pieces(), piece.dtype)
               for i, piece in enumerate(pieces)]
    write_manifest(folder, written, None)
    return folder


def shuffled(where, bs, sl):
    return fd.Loader(fd.LMDataset(fd.Corpus.open(where), sl), bs, shuffle=True, drop_last=True, seed=0)


def import_litdata():
    os.environ['LITDATA_DISABLE_VERSION_CHECK'] = '1'
    import litdata
    return litdata


def litdata_folder(corpus, folder, sl):
    "The same tokens in chunks of 64 MB, the size that litdata advises"
    litdata = import_litdata()
    from litdata.streaming import Cache
    chunk_size = 2**25 // (sl + 1) * (sl + 1)
    cache = Cache(str(folder), chunk_size=chunk_size, item_loader=litdata.TokensLoader(sl + 1))
    for i, ids in enumerate(corpus): cache[i] = np.array(ids)
    cache.done()
    cache.merge()
    return folder


def litdata_loader(where, bs, sl, **options):
    litdata = import_litdata()
    dataset = litdata.StreamingDataset(str(where), item_loader=litdata.TokensLoader(sl + 1),
                                       shuffle=True, drop_last=True, **options)
    return litdata.StreamingDataLoader(dataset, batch_size=bs, drop_last=True)


def grain_batches(path, bs, sl):
    "Without threads, as grain advises for data in memory"
    import grain
    ids = np.asarray(np.memmap(path, np.uint16, 'r'))
    windows = np.lib.stride_tricks.sliding_window_view(ids, sl + 1)[::sl]
    batches = grain.MapDataset.source(windows).shuffle(0).batch(bs, drop_remainder=True)
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def parts(text):
    corpus = documents(text, 50_000_000)
    one = in_parts(corpus, text.tmp / 'one', 1)
    many = in_parts(corpus, text.tmp / 'many', 1000)
    amount = BS * SL / 1e6

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        race(f'Batches from 1,000 parts, with 256 file handles, {BS} x {SL}',
             looping(shuffled(many, BS, SL), amount),
             {'one part': looping(shuffled(one, BS, SL), amount)}, 'Mtok/s', target=0.7)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    theirs = litdata_folder(corpus, text.tmp / 'litdata', SL)
    peers = {"litdata's `TokensLoader`": litdata_loader(theirs, BS, SL),
             'grain': grain_batches(one / 'part-0000.bin', BS, SL)}
    for name, peer in peers.items():
        race(f'Local batches, {BS} x {SL}', looping(shuffled(one, BS, SL), amount),
             {name: looping(peer, amount)}, 'Mtok/s', target=10)
    for folder in one, many, theirs: rmtree(folder)


def read_from_disk(folder, make_batches, n_batches):
    "The bytes that opening and some batches read, with nothing of `folder` in the page cache"
    for path in Path(folder).iterdir():
        with open(path, 'rb') as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = psutil.Process().io_counters().read_bytes
    for _ in islice(make_batches(), n_batches): pass
    return psutil.Process().io_counters().read_bytes - before


def cold(text):
    "The disk gives whole pages, so the least that a row can cost is the pages that it touches"
    n_batches = 10
    page = resource.getpagesize()
    pages_used = n_batches * BS * (2 * SL + page)
    shuffled(in_parts(documents(text, 10**5), text.tmp / 'warm-up', 1), BS, SL).one_batch()
    for mb in 200, 1200:
        folder = in_parts(documents(text, mb * 10**6 // 2), text.tmp / f'cold-{mb}', 1)
        ours = read_from_disk(folder, lambda at=folder: shuffled(at, BS, SL), n_batches)
        theirs = read_from_disk(folder, lambda at=folder: stacked_slices(at / 'part-0000.bin', BS, SL),
                                n_batches)
        rmtree(folder)
        if not theirs: continue  # the folder is in memory, so nothing is ever cold
        job = f'Read from disk for {n_batches} random batches, cold store of {mb:,} MB'
        row(job, ours / 1e6, 'stacked memmap slices', theirs / 1e6, 'MB', ratio=theirs / ours)
        row(job, ours / 1e6, 'limit: the pages that hold the rows', pages_used / 1e6, 'MB',
            target=0.8, ratio=pages_used / ours)


def empty_when_idle(cache):
    "Let litdata's downloads ahead end, so that they slow no later run"
    for _ in range(60):
        sleep(0.5)
        if not any(cache.rglob('*.tmp.*')): break
    rmtree(cache, ignore_errors=True)


def wait_for_a_batch(make_loader, state, cache):
    "A contender that opens the data afresh. It gives seconds, not a rate."
    def run():
        empty_when_idle(cache)
        start = perf_counter()
        loader = make_loader()
        if state is not None: loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        seconds = perf_counter() - start
        batches.close()
        return seconds
    return run


def state_after(loader, n_batches):
    batches = iter(loader)
    for _ in range(n_batches): next(batches)
    return loader.state_dict()


def steady(url, relay, n_batches=40):
    "Million tokens a second, and bytes fetched for each byte of a token, once reading is under way"
    batches = iter(shuffled(url, REMOTE_BS, REMOTE_SL))
    for _ in islice(batches, 2): pass
    relay.wait_until_quiet()
    before = relay.bytes_sent.value
    start = perf_counter()
    for _ in islice(batches, n_batches): pass
    batches.close()  # which waits for the batches ahead, as many as were ready at the start
    n_tokens = n_batches * REMOTE_BS * REMOTE_SL
    return n_tokens / 1e6 / (perf_counter() - start), (relay.bytes_sent.value - before) / (2 * n_tokens)


def first_batches(ours, theirs, endpoint, cache):
    "Each run starts with an empty cache, as on a new machine"
    keys = dict(endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET)
    makers = dict(
        fastdata=lambda: shuffled(ours, REMOTE_BS, REMOTE_SL),
        litdata=lambda: litdata_loader(theirs, REMOTE_BS, REMOTE_SL, cache_dir=str(cache),
                                       storage_options=keys))
    states = {name: state_after(make(), 20) for name, make in makers.items()}
    for job, resumes in ('the first batch', False), ('the first batch after a resume', True):
        waits = medians({name: wait_for_a_batch(make, states[name] if resumes else None, cache)
                         for name, make in makers.items()}, rounds=3)
        row(f'{REMOTE}: the wait for {job}', 1000 * waits['fastdata'], 'litdata',
            1000 * waits['litdata'], 'ms', target=2, ratio=waits['litdata'] / waits['fastdata'])
    empty_when_idle(cache)


def remote(text):
    import fsspec
    corpus = documents(text, 2**27)
    with object_storage(text.tmp / 's3', with_https=True) as (server, relay):
        # Straight to the server, since the relay would slow litdata's long downloads
        with pointed_at(server.https_endpoint, server.certificate):
            ours = in_parts(corpus, f's3://{BUCKET}/fastdata', 4)
            theirs = f's3://{BUCKET}/litdata'
            for path in litdata_folder(corpus, text.tmp / 'to-upload', REMOTE_SL).iterdir():
                fsspec.filesystem('s3').put_file(str(path), f'{theirs}/{path.name}')
            first_batches(ours, theirs, server.https_endpoint, text.tmp / 'cache')

        near, _ = steady(ours, relay)
        relay.delay.value = 0.03
        far, fetched = steady(ours, relay)
        job = f'{REMOTE}, with 30 ms added to each request'
        row(job, far, 'none added', near, 'Mtok/s', target=0.5)
        row(f'{job}: fetched for each token byte', fetched, 'the most allowed', 1.2, 'bytes',
            target=1, ratio=1.2 / fetched)
    for name in 's3', 'to-upload': rmtree(text.tmp / name)
