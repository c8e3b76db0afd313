"Folders of parts, work that outlives a crash, workers, and the cache"
import errno
import gzip
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from uuid import uuid4

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import rows_of
from object_storage import BUCKET, object_storage

from fastdata import ByteTextTokenizer, Corpus, VocabTokenizer, pre_tokenize
from fastdata.prepare import cache, jobs, shards, upkeep
from fastdata.prepare.cache import tokenized
from fastdata.sources.core import Source
from fastdata.tokenizers.protocol import EngineMismatch
from fastdata.tokenizers.subwords import as_tokenizer

TOK = ByteTextTokenizer(add_eos=True)
PLAIN_ENCODE = ByteTextTokenizer.encode_piece


@pytest.fixture
def seen(monkeypatch):
    "Every text that is tokenized in this process"
    texts = []

    def encode_piece(self, strings, *marks):
        texts.extend(strings.to_pylist())
        return PLAIN_ENCODE(self, strings, *marks)

    monkeypatch.setattr(ByteTextTokenizer, 'encode_piece', encode_piece)
    return texts


@pytest.fixture
def pages(tmp_path):
    (tmp_path / 'pages').mkdir()
    return tmp_path / 'pages'


def texts_in(corpus): return [corpus.tok.decode(ids) for ids in corpus]
def lines_in(folder): return [o for path in sorted(folder.iterdir()) for o in path.read_text().splitlines(True)]
def contents(corpus): return rows_of(corpus), corpus.docs.tolist()


def in_a_child(job):
    "The exit status of `job`, run in a forked process"
    if not (pid := os.fork()):
        try:
            job()
            os._exit(0)
        finally: os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_a_rerun_tokenizes_exactly_the_new_and_changed_files(tmp_path, pages, seen):
    draws = random.Random(0)
    out = f'{tmp_path}/tokens/'
    (pages / 'always.txt').write_text('always\n')
    pre_tokenize(pages, TOK, out)
    (tmp_path / 'tokens' / 'notes.md').write_text('mine')
    for round in range(12):
        written = []
        for number in draws.sample(range(15), 4):
            path = pages / f'{number:02}.txt'
            if draws.random() < 0.3: path.unlink(missing_ok=True)
            else:
                written.append(f'file {number} in round {round}\n')
                path.write_text(written[-1])
        seen.clear()
        assert texts_in(pre_tokenize(pages, TOK, out)) == texts_in(Corpus.open(out)) == lines_in(pages)
        assert sorted(seen) == sorted(written)
        assert len(list(tmp_path.glob('tokens/*.bin'))) == len(list(pages.iterdir()))
    assert (tmp_path / 'tokens' / 'notes.md').read_text() == 'mine'


def test_each_part_is_a_pair_that_megatron_reads(tmp_path, pages):
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    for name in 'ab': (pages / f'{name}.txt').write_text(f'{name}\n{name}{name}\n')
    corpus = pre_tokenize(pages, TOK, f'{tmp_path}/tokens/')
    parts = [IndexedDataset(str(path.with_suffix(''))) for path in sorted(tmp_path.glob('tokens/*.idx'))]
    assert [row for part in parts for row in rows_of(part[0:len(part)])] == rows_of(corpus)


def test_a_new_file_among_very_many_redoes_only_its_group(tmp_path, pages, seen, monkeypatch):
    monkeypatch.setattr(shards, '_MOST_GROUPS', 32)
    for number in range(0, 800, 2): (pages / f'{number:03}.txt').write_text(f'{number}\n')
    pre_tokenize(pages, TOK, f'{tmp_path}/tokens/')
    assert len(list(tmp_path.glob('tokens/*.bin'))) < 60
    seen.clear()
    (pages / '001.txt').write_text('new\n')
    assert texts_in(pre_tokenize(pages, TOK, f'{tmp_path}/tokens/')) == lines_in(pages)
    assert len(seen) < 200


@pytest.mark.parametrize('damage', [Path.unlink, lambda path: os.truncate(path, 2)])
@pytest.mark.parametrize('suffix', ['bin', 'idx'])
def test_a_rerun_mends_a_damaged_part(tmp_path, pages, seen, damage, suffix):
    for name in 'ab': (pages / f'{name}.txt').write_text(f'{name}\n')
    pre_tokenize(pages, TOK, f'{tmp_path}/tokens/')
    damage(next(tmp_path.glob(f'tokens/b*.{suffix}')))
    assert texts_in(pre_tokenize(pages, TOK, f'{tmp_path}/tokens/')) == ['a\n', 'b\n']
    assert seen == ['a\n', 'b\n', 'b\n']


def test_a_folder_inside_the_source_is_not_read_as_text(pages):
    (pages / 'a.jsonl').write_text('{"text": "a", "id": 1}\n')
    for _ in range(2): assert texts_in(pre_tokenize(pages, TOK, f'{pages}/tokens/', keep='id')) == ['a']


def test_a_manifest_that_is_not_ours_is_not_replaced(tmp_path):
    pre_tokenize(['a'], TOK, f'{tmp_path}/')
    manifest = tmp_path / 'manifest.json'
    manifest.write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match='not written by'): pre_tokenize(['b'], TOK, f'{tmp_path}/')
    assert manifest.read_text() == '{"mine": 1}'
    assert texts_in(pre_tokenize(['b'], TOK, f'{tmp_path}/', overwrite=True)) == ['b']


def test_a_vocabulary_follows_all_the_files_of_a_folder(tmp_path, pages):
    for name, text in ('b', 'x y\n'), ('a', 'z z z\n'), ('a', 'z z z\n'):
        (pages / f'{name}.txt').write_text(text)
        pre_tokenize(pages, VocabTokenizer(), f'{tmp_path}/tokens/')
        stored = Corpus.open(tmp_path / 'tokens')
        direct = pre_tokenize(pages, VocabTokenizer())
        assert (rows_of(stored), stored.tok.itos) == (rows_of(direct), direct.tok.itos)


ROWS = [dict(id=i, score=i % 7, text=f'text {i}\n\n' + 'é' * (i % 40)) for i in range(600)]
JSON_LINES = ''.join(json.dumps(row) + '\n' for row in ROWS)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
@pytest.mark.parametrize('name', ['a.jsonl', 'a.jsonl.gz', 'a.parquet', 'generator'])
def test_kept_columns_follow_the_rows_that_pass(tmp_path, name, out):
    (tmp_path / 'a.jsonl').write_text(JSON_LINES)
    (tmp_path / 'a.jsonl.gz').write_bytes(gzip.compress(JSON_LINES.encode()))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / 'a.parquet', row_group_size=50)
    for least in 3, 5:
        source = iter(ROWS) if name == 'generator' else tmp_path / name
        where = (pc.field('score') > least) & (pc.field('id') > 200)  # the first parts stay empty
        pre_tokenize(source, TOK, f'{tmp_path}/{out}', keep='id', where=where, part_size=2000)
        stored = Corpus.open(tmp_path / 'tokens')
        expected = [row for row in ROWS if row['score'] > least and row['id'] > 200]
        assert texts_in(stored) == [row['text'] for row in expected]
        assert stored.meta['id'].tolist() == [row['id'] for row in expected]


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
def test_a_filter_that_passes_nothing_leaves_the_old_store(tmp_path, out):
    pre_tokenize(ROWS, TOK, f'{tmp_path}/{out}')
    with pytest.raises(ValueError, match='no row for which'):
        pre_tokenize(ROWS, TOK, f'{tmp_path}/{out}', where=pc.field('id') < 0)
    assert len(Corpus.open(tmp_path / 'tokens')) == len(ROWS)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
@pytest.mark.parametrize('options', [
    {}, dict(unit='paragraph', sentences='lines'), dict(unit='file'), dict(unit='bytes'),
    dict(unit='file', sentences='lines')], ids=str)
def test_parts_hold_the_documents_of_one_pass(tmp_path, pages, out, options):
    text = ''.join(row['text'] for row in ROWS)
    (pages / 'a.txt').write_text(text)
    (pages / 'b.txt').touch()
    (pages / 'c.txt.gz').write_bytes(gzip.compress(text.encode()))
    (pages / 'd.txt').write_text('short')
    in_parts = pre_tokenize(pages, TOK, f'{tmp_path}/{out}', part_size=1500, **options)
    assert contents(in_parts) == contents(pre_tokenize(pages, TOK, **options))
    assert not list(tmp_path.glob('.*shards'))


LINES = [f'{i} {"x" * 995}\n' for i in range(7000)]  # several blocks, so that a stream has parts


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
@pytest.mark.parametrize('kind', ['files', 'one file', 'compressed', 'generator'])
def test_a_kill_costs_only_the_part_under_way(tmp_path, pages, seen, monkeypatch, kind, out):
    monkeypatch.setattr(jobs, 'PART_SIZE', 2 * 10**5)  # so that even for bytes the job is long
    step = 1000 if kind == 'files' else len(LINES)
    for first in range(0, len(LINES), step):
        data = ''.join(LINES[first:first + step]).encode()
        if kind == 'compressed': (pages / 'a.gz').write_bytes(gzip.compress(data, 0))
        else: (pages / f'{first:04}.txt').write_bytes(data)

    def run():
        source = iter(LINES) if kind == 'generator' else pages
        return pre_tokenize(source, TOK, f'{tmp_path}/{out}')

    def killed():
        def encode_piece(self, strings, *marks):
            if LINES[-1] in strings.to_pylist(): os.kill(os.getpid(), signal.SIGKILL)
            return PLAIN_ENCODE(self, strings, *marks)
        ByteTextTokenizer.encode_piece = encode_piece
        run()

    assert in_a_child(killed) == -signal.SIGKILL
    with pytest.raises((OSError, ValueError)): Corpus.open(tmp_path / 'tokens')
    assert run().tokens.tolist() == PLAIN_ENCODE(TOK, pa.array(LINES, pa.large_string())).tokens.tolist()
    assert 0 < len(seen) <= 3000
    assert seen == LINES[-len(seen):]


@pytest.mark.parametrize('name, kind, most_parts', [
    ('a.txt', 'bytes', 32), ('a.jsonl', 'bytes', 32), ('a.txt', 'engine', 8), ('a.txt', 'reference', 1),
    ('a.txt', 'words', 1), ('a.txt.gz', 'bytes', 1), ('a.parquet', 'bytes', 1)])
@pytest.mark.parametrize('in_parts', [False, True])
def test_a_store_skips_parts_only_for_a_short_job(pages, monkeypatch, pretrained, name, kind, most_parts, in_parts):
    lines = LINES[:40]
    data = ''.join(lines).encode()
    (pages / 'a.txt').write_bytes(data)
    (pages / 'a.txt.gz').write_bytes(gzip.compress(data, 0))
    (pages / 'a.jsonl').write_text(''.join(json.dumps(dict(text=line)) + '\n' for line in lines))
    pq.write_table(pa.table(dict(text=lines)), pages / 'a.parquet', compression=None)
    if kind == 'bytes': tok = TOK
    elif kind == 'words': tok = VocabTokenizer()
    else: tok = as_tokenizer(pretrained('gpt2'))
    if kind == 'reference': tok = tok.with_reference()
    just_under = ((pages / name).stat().st_size - 1) // most_parts
    monkeypatch.setattr(jobs, 'PART_SIZE', just_under if in_parts else just_under + 1)
    joined = []
    pieces_in = jobs.pieces_in

    def noted(folder, parts):
        joined.extend(parts)
        return pieces_in(folder, parts)

    monkeypatch.setattr(jobs, 'pieces_in', noted)
    stored = pre_tokenize(pages / name, tok, pages / 'tokens')
    assert bool(joined) == in_parts
    assert contents(stored) == contents(pre_tokenize(pages / name, stored.tok))


def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new(tmp_path, pages):
    old, new = ['a\n', 'b\n'], ['a\n', 'c\n']
    outcomes = []
    for step in count():
        out = f'{tmp_path}/{step}/'
        (pages / '1.txt').write_text(old[0])
        (pages / '2.txt').write_text(old[1])
        pre_tokenize(pages, TOK, out)
        (pages / '2.txt').write_text(new[1])

        def killed(out=out, step=step):
            calls = count()
            for name in 'rename', 'replace', 'unlink', 'rmdir':
                def call(*args, real=getattr(os, name), **options):  # noqa: B008
                    if next(calls) == step: os.kill(os.getpid(), signal.SIGKILL)
                    return real(*args, **options)
                setattr(os, name, call)
            pre_tokenize(pages, TOK, out)

        status = in_a_child(killed)
        outcomes.append([old, new].index(texts_in(Corpus.open(out))))
        assert texts_in(pre_tokenize(pages, TOK, out)) == new
        if status == 0: break
        assert status == -signal.SIGKILL
    assert outcomes == sorted(outcomes)
    assert set(outcomes[:-1]) == {0, 1}


def test_one_document_runs_on_through_the_parts_of_a_store(tmp_path, pages):
    (pages / 'a.gz').write_bytes(gzip.compress(''.join(LINES).encode(), 0))
    options = dict(unit='file', sentences='lines')
    in_parts = pre_tokenize(pages, TOK, tmp_path / 'a', part_size=10**6, **options)
    assert (in_parts.n_docs, in_parts.digest) == (1, pre_tokenize(pages, TOK, **options).digest)


def test_conversations_keep_their_masks_through_parts_and_processes(tmp_path, pretrained):
    tok = pretrained('HuggingFaceTB/SmolLM2-135M-Instruct')
    rows = [dict(id=i, messages=[dict(role='user', content=f'{i}+1?'), dict(role='assistant', content=str(i + 1))])
            for i in range(1100)]
    with ProcessPoolExecutor(1, get_context('spawn')) as pool:
        stored = pre_tokenize(iter(rows), tok, f'{tmp_path}/', executor=pool, chat=True, keep='id', part_size=1)
    assert len(list(tmp_path.glob('*.bin'))) == 2
    assert tok.decode(stored.tokens[stored.scored]) == ''.join(f'{i + 1}<|im_end|>' for i in range(1100))
    assert stored.meta['id'].tolist() == list(range(1100))


def test_a_long_file_that_is_done_is_not_read_again(tmp_path, pages, monkeypatch):
    (pages / 'a.gz').write_bytes(gzip.compress(''.join(LINES).encode(), 1))
    first = pre_tokenize(pages, TOK, f'{tmp_path}/tokens/', part_size=1000)
    assert len(list(tmp_path.glob('tokens/*.bin'))) > 1
    monkeypatch.delattr(Source, 'texts')
    assert pre_tokenize(pages, TOK, f'{tmp_path}/tokens/', part_size=1000).digest == first.digest


class Hasty(ByteTextTokenizer):
    "Gives wrong ids, and finds that out only when it meets the word 'boom'"
    may_mismatch = True

    def encode_piece(self, texts, *marks):
        if 'boom' in texts.to_pylist(): raise EngineMismatch('boom')
        return super().encode_piece(pc.utf8_upper(texts), *marks)

    def with_reference(self): return TOK


@pytest.mark.parametrize('once', [False, True])
@pytest.mark.parametrize('shared', [False, True])
@pytest.mark.parametrize('part_size', [None, 10**6])
def test_a_job_is_redone_from_the_start_when_a_fast_engine_errs(tmp_path, once, shared, part_size):
    rows = [dict(id=i, text=f'line {i} ' + 'x' * 300) for i in range(12_000)] + [dict(id=-1, text='boom')]
    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match='again'):
        redone = pre_tokenize(iter(rows) if once else rows, Hasty(add_eos=True), tmp_path / 'a', keep='id',
                              executor=pool if shared else None, part_size=part_size)
    assert redone.digest == pre_tokenize(rows, TOK).digest
    assert redone.meta['id'].tolist() == [row['id'] for row in rows]


@pytest.mark.filterwarnings('error')
def test_an_engine_that_errs_loses_the_parts_of_earlier_runs_too(tmp_path, pages, seen):
    def run(name, text):
        (pages / name).write_text(text)
        return texts_in(pre_tokenize(pages, Hasty(add_eos=True), f'{tmp_path}/tokens/'))

    assert run('a.txt', 'a') == ['A']
    with pytest.warns(RuntimeWarning, match='again'): assert run('b.txt', 'boom') == ['a', 'boom']
    seen.clear()
    assert run('c.txt', 'c') == ['a', 'boom', 'c']
    assert seen == ['c']


def test_parts_made_by_older_rules_are_not_reused(tmp_path, seen, monkeypatch):
    pre_tokenize(['a'], TOK, f'{tmp_path}/')
    pre_tokenize(['a'], TOK, f'{tmp_path}/')
    monkeypatch.setattr(ByteTextTokenizer, 'rule_version', -1)
    pre_tokenize(['a'], TOK, f'{tmp_path}/')
    assert seen == ['a', 'a']


def test_workers_write_the_same_parts_from_a_script_with_no_main_guard(tmp_path, pages):
    for name in 'abc': (pages / f'{name}.jsonl').write_text(JSON_LINES.replace('text ', name))
    (tmp_path / 'script.py').write_text('''
import os, fastdata

class Logging(fastdata.ByteTextTokenizer):
    def encode_piece(self, *args):
        open(f'{os.getpid()}.worked', 'w').close()
        return super().encode_piece(*args)

fastdata.pre_tokenize('pages', Logging(add_eos=True), 'shared/', workers=2, keep='id')
assert not os.path.exists(f'{os.getpid()}.worked')''')
    subprocess.run([sys.executable, 'script.py'], cwd=tmp_path, check=True)
    shared = Corpus.open(tmp_path / 'shared', TOK)
    assert contents(shared) == contents(pre_tokenize(pages, TOK))
    assert shared.meta['id'].tolist() == list(range(600)) * 3


@pytest.mark.parametrize(('options', 'message'), [
    (dict(workers=0), 'at least 1'), (dict(part_size=0), 'at least 1'),
    (dict(workers=2, executor=ThreadPoolExecutor()), 'cannot go with'), (dict(score='all'), 'chat=True')])
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message): pre_tokenize(['a'], TOK, **options)


@pytest.mark.parametrize('out', ['tokens', 'tokens/'])
def test_sources_and_out_may_be_urls(tmp_path, monkeypatch, seen, out):
    monkeypatch.chdir(tmp_path)
    bucket = f'memory://{uuid4().hex}'
    system = fsspec.filesystem('memory')

    def run(): return texts_in(pre_tokenize(f'{bucket}/pages', TOK, f'{bucket}/{out}', part_size=3))

    system.pipe({f'{bucket}/pages/a.txt': b'a\n', f'{bucket}/pages/b.txt': b'b\n', f'{bucket}/pages/c.txt': b'c\n'})
    assert run() == run() == seen == ['a\n', 'b\n', 'c\n']
    system.pipe(f'{bucket}/pages/b.txt', b'x\n')
    assert run() == texts_in(Corpus.open(f'{bucket}/{out}')) == ['a\n', 'x\n', 'c\n']
    if out.endswith('/'): assert seen[3:] == ['x\n']
    assert len([name for name in system.find(bucket) if name.endswith('.bin')]) == (3 if '/' in out else 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which('weed'), reason='This needs SeaweedFS, which `make test` installs')
def test_a_corpus_grows_in_object_storage(tmp_path, seen):
    with object_storage(tmp_path):
        system = fsspec.filesystem('s3', skip_instance_cache=True)  # as another process would
        bucket = f's3://{BUCKET}'

        def run(out, **options):
            return texts_in(pre_tokenize(f'{bucket}/pages/', TOK, f'{bucket}/{out}', **options))

        system.pipe({f'{bucket}/pages/{name}.txt': name.encode() for name in 'abc'})
        assert run('tokens/') == run('tokens/') == seen == ['a', 'b', 'c']
        system.pipe({f'{bucket}/pages/b.txt': b'x', f'{bucket}/pages/d.txt': b'd'})
        system.rm_file(f'{bucket}/pages/c.txt')
        assert run('tokens/') == ['a', 'x', 'd']
        assert seen[3:] == ['x', 'd']
        assert run('one', workers=2, part_size=1) == run('one') == ['a', 'x', 'd']
        assert len(seen) == 5
        system.invalidate_cache()
        assert len([name for name in system.find(bucket) if name.endswith('.bin')]) == 4


# The cache

@pytest.fixture
def cached(monkeypatch):
    "The cache's folder. All sources count as costly, up to a size that is too large for memory."
    monkeypatch.setattr(cache, '_COSTLY_FOR_SUBWORDS', 1)
    monkeypatch.setattr(ByteTextTokenizer, 'cuts_subwords', True)
    return Path(os.environ['FASTDATA_CACHE'])


def test_the_cache_tokenizes_only_new_files_and_spares_an_earlier_run(pages, cached, seen):
    for name in 'bc': (pages / f'{name}.txt').write_text(name)
    earlier = tokenized(Source(pages), TOK)
    (pages / 'a.txt').write_text('a')
    (pages / 'c.txt').unlink()
    assert texts_in(tokenized(Source(pages), TOK)) == ['a', 'b']
    assert seen == ['b', 'c', 'a']
    assert texts_in(earlier) == ['b', 'c']


def test_the_cache_drops_what_was_used_longest_ago_and_is_not_in_use(pages, cached, monkeypatch):
    monkeypatch.setenv('FASTDATA_CACHE_GB', '0.0007')  # three entries
    for name in 'abcde': (pages / f'{name}.txt').write_text(name * 100_000)

    def use(name): return tokenized(Source(pages / f'{name}.txt'), TOK)
    def held(): return ''.join(sorted(entry.name[0] for entry in upkeep.cache_entries()))

    use('a')
    for name in 'bcbd': assert in_a_child(lambda name=name: use(name)) == 0
    assert held() == 'abd'
    assert upkeep.total_size(upkeep.cache_entries()) <= 700_000
    monkeypatch.setenv('FASTDATA_CACHE_GB', '0')
    assert texts_in(use('e')) == ['e' * 100_000]
    assert 'e' not in held()


@pytest.mark.parametrize('n_files', [1, 3])
def test_a_stale_or_damaged_cache_never_fails_a_job(pages, cached, n_files):
    for number in range(n_files): (pages / f'{number}.txt').write_text(f'text {number}\n')
    for suffix in 'bin', 'idx', 'json':
        tokenized(Source(pages), TOK)
        for path in cached.rglob(f'*.{suffix}'):
            path.unlink()
            path.write_text('[1')
        assert texts_in(tokenized(Source(pages), TOK)) == lines_in(pages)


@pytest.mark.parametrize('n_files', [1, 3])
def test_a_full_disk_never_fails_a_job_and_gets_its_room_back(pages, cached, n_files):
    for number in range(n_files): (pages / f'{number}.txt').write_text('text\n' * 1000 * (number + 1))
    tokenized(Source(pages), TOK, cache=False)  # compiles beforehand

    def fills():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000 * n_files,) * 2)
        with pytest.warns(RuntimeWarning, match='in memory'): corpus = tokenized(Source(pages), TOK)
        assert texts_in(corpus) == lines_in(pages)

    assert in_a_child(fills) == 0
    assert not list(cached.rglob('*.bin'))


@pytest.mark.parametrize('n_files', [1, 3])
def test_a_read_only_cache_is_read_and_never_fails_a_job(pages, cached, seen, monkeypatch, n_files):
    for number in range(n_files): (pages / f'{number}.txt').write_text(f'text {number}\n')
    tokenized(Source(pages), TOK)

    def read_only(event, args):
        writes = event == 'open' and args[2] & (os.O_WRONLY | os.O_RDWR)
        changes = event in ('os.rename', 'os.remove', 'os.utime', 'os.link')
        creates = event == 'os.mkdir' and not os.path.isdir(args[0])
        if (writes or changes or creates) and str(args[0]).startswith(str(cached)):
            raise OSError(errno.EROFS, 'Read-only file system', args[0])

    def run():
        sys.addaudithook(read_only)  # permissions would not stop root
        seen.clear()
        assert texts_in(tokenized(Source(pages), TOK)) == lines_in(pages)
        assert not seen
        (pages / '0.txt').write_text('changed\n')
        with pytest.warns(RuntimeWarning, match='in memory'): corpus = tokenized(Source(pages), TOK)
        assert texts_in(corpus) == lines_in(pages)

    assert in_a_child(run) == 0


def test_a_fault_of_the_source_is_not_blamed_on_the_cache(pages, cached, recwarn):
    (pages / 'a.gz').write_bytes(gzip.compress(b'text\n' * 100)[:-12])
    with pytest.raises(OSError, match='cannot be read'): tokenized(Source(pages), TOK)
    assert not recwarn


def test_a_folder_of_parts_is_updated_by_its_name_alone(tmp_path):
    pre_tokenize(['a'], TOK, f'{tmp_path}/tokens/')
    pre_tokenize(['b'], TOK, tmp_path / 'tokens')
    assert texts_in(Corpus.open(f'{tmp_path}/tokens/')) == ['b']


def test_an_executor_does_without_a_cache_folder(tmp_path, monkeypatch):
    (tmp_path / 'file').touch()
    monkeypatch.setenv('FASTDATA_CACHE', f'{tmp_path}/file/cache')
    with ThreadPoolExecutor(1) as pool: assert texts_in(pre_tokenize(['a'], TOK, executor=pool)) == ['a']
