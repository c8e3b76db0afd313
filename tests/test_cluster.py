"Tokenizing on a real Dask cluster of processes, and on a process pool"
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import pytest
from distributed import Client, LocalCluster

from fastdata import ByteTextTokenizer, VocabTokenizer, pre_tokenize
from fastdata.cli import main

TOK = ByteTextTokenizer(add_eos=True)


class Fragile(ByteTextTokenizer):
    "Logs each portion of text, and kills its process the first time that it meets the word 'boom'"
    def __init__(self, log):
        super().__init__(add_eos=True)
        self.log = log

    def __reduce__(self): return Fragile, (self.log,)

    def encode_piece(self, texts, *marks):
        log = Path(self.log)
        if 'boom\n' in texts.to_pylist() and not log.with_suffix('.died').exists():
            log.with_suffix('.died').touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with log.open('a') as file: file.write(texts[0].as_py())
        return super().encode_piece(texts, *marks)


@pytest.fixture(scope='module')
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host='127.0.0.1', dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def job(tmp_path):
    "A file of about ten parts, its serial store, and a fragile tokenizer"
    (tmp_path / 'a.txt').write_text(
        ''.join('boom\n' if i == 300_000 else f'line {i} é\n' for i in range(350_000))
    )
    pre_tokenize(tmp_path / 'a.txt', TOK, tmp_path / 'serial')
    return tmp_path / 'a.txt', Fragile(str(tmp_path / 'log')), tmp_path / 'shared'


def same(folder):
    return all(
        (folder / f'serial.{o}').read_bytes() == (folder / f'shared.{o}').read_bytes()
        for o in ('bin', 'idx')
    )


def test_a_killed_dask_worker_costs_only_its_shard(tmp_path, job, client):
    pre_tokenize(*job, executor=client)
    done = (tmp_path / 'log').read_text().splitlines()
    assert same(tmp_path)
    assert (tmp_path / 'log.died').exists()
    assert 8 <= len(done) == len(set(done))
    assert not list(tmp_path.glob('.*shards'))


def test_a_rerun_skips_the_finished_shards(tmp_path, job):
    def run():
        with ProcessPoolExecutor(1, get_context('spawn')) as pool: pre_tokenize(*job, executor=pool)
        return (tmp_path / 'log').read_text().splitlines()
    with pytest.raises(BrokenProcessPool): run()
    assert not (tmp_path / 'shared.idx').exists()
    before = len((tmp_path / 'log').read_text().splitlines())
    done = run()
    assert same(tmp_path)
    assert 6 <= before < len(done) == len(set(done))


def test_the_command_line_and_data_in_memory(tmp_path, job, client):
    assert not main(
        [
            'tokenize',
            str(job[0]),
            '--out',
            str(job[2]),
            '--eos',
            '--scheduler',
            client.scheduler.address,
        ]
    )
    assert same(tmp_path)
    assert (tmp_path / 'serial.json').read_bytes() == (tmp_path / 'shared.json').read_bytes()
    pre_tokenize(iter(job[0].read_text().splitlines(True)), TOK, job[2], executor=client)
    assert same(tmp_path)


def test_an_executor_gets_the_work_of_a_one_shot_source_that_needs_a_vocabulary():
    with ThreadPoolExecutor(1) as pool, patch.object(pool, 'submit', wraps=pool.submit) as submit:
        corpus = pre_tokenize(iter(['a b', 'b']), VocabTokenizer(), executor=pool)
    assert submit.called
    assert [corpus.tok.decode(o) for o in corpus] == ['a b', 'b']
