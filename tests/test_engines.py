"""Each fast engine, with its routing, against the tokenizer's own library.

The tests marked `proof` are exhaustive: run `pytest -m proof` when an engine's version changes.
"""
import gc
import json
import os
import pickle
import random
import sys
import unicodedata
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from helpers import rows_of
from tokenizer_zoo import (
    ENGLISH,
    FAMILIES,
    OTHER_LIBRARIES,
    SCRIPTS,
    break_engine,
    definition,
    pair,
    reference,
)
from tokenizers import AddedToken, Tokenizer

from fastdata import Corpus, HFTokenizer, pre_tokenize
from fastdata.common.strings import as_strings
from fastdata.tokenizers import proving
from fastdata.tokenizers.protocol import EngineMismatch

ALL = [*FAMILIES, *OTHER_LIBRARIES]
TEXTS_PER_CALL = 20_000
CODE_POINTS = [chr(o) for o in range(sys.maxunicode + 1) if unicodedata.category(chr(o)) != 'Cs']
ASSIGNED = [o for o in CODE_POINTS if unicodedata.category(o) not in ('Cn', 'Co')]
MARKS = [o for o in ASSIGNED if unicodedata.category(o).startswith('M')]
SPACES = [o for o in ASSIGNED if o.isspace()] + [
    *'\u200b\u200d\u2060\ufeff\0\x7f',
    '\r\n',
    '  ',
    '\n\n',
]
BITS = [
    "'s",
    "'LL",
    "'",
    "''",
    '``',
    '`',
    *'./-_#<>▁',
    '==',
    'a',
    'Zoo',
    'the',
    'HTTPServer',
    '1',
    '2345',
    'ſ',
    'K',
    'É',
    'Σ',
    'İ',
    'ｶ',
    'ﾞ',
    'Ａ',
    '™',
    '½',
    '٣',
    '中',
    '가',
    '\u1100',
    '\u1161',
    '\u11a8',
    '🙂',
]
# None of these is the context in which an engine tries a character for itself
CONTEXTS = ['@', ' @ ', "@'t", 'The@of', '12@3', '\t@\n@@@', '.@,', '  @é', 'Z\u0301@\u0323', '中@中']


def mixed(bits, n, draws, longest=8):
    return [''.join(draws.choices(bits, k=draws.randint(0, longest))) for _ in range(n)]


def tied(n, draws):
    "Words with runs that can be cut in several equally good ways, some after unknown characters"
    starts = ['the', 'x', '(', '7', 'Zoo', ',', '{', 'ꙮ', '<UNK>', '<0xFF>']
    runs = [letter * times for letter in 'ko.-=0x*_a' for times in range(3, 12)]
    return [text + draws.choice(runs) for text in mixed(starts * 9 + runs, n, draws)]


def awkward(ours, n, seed):
    "Odd whitespace, added tokens, runs of marks, long words and real text in several scripts"
    draws = random.Random(seed)
    added = list(ours.fast_engine.engine.added)
    added = added[:6] + added[-6:]
    words = ' '.join(SCRIPTS).split(' ')
    runs = [draws.choice(['', 'a', 'a ']) + draws.choice('=-_*.0a \n中') * draws.randint(1, 300)
            + draws.choice(['', 'b', ' b']) for _ in range(n // 10)]
    return [
        *mixed(SPACES + BITS, n, draws),
        *mixed([*added, *added, *' \n\xa0.a1\u0338', *(o[:-1] for o in added[:2])], n, draws),
        *(
            o
            for _ in range(n // 5)
            for o in mixed(draws.sample(MARKS, 8) + BITS[-16:] + [*' ea'], 5, draws)
        ),
        *(' '.join(draws.choices(words, k=6)) for _ in range(n // 4)),
        *mixed(draws.sample(ASSIGNED, n // 4) + BITS * (n // 200), n // 2, draws),
        *runs,
        *tied(n // 2, draws),
        *SCRIPTS,
        'ab' * 3000,
        'a' + ' ' * 3000 + 'b',
    ]


def differing(family, texts):
    "Some of the `texts` for which the engine, with its routing and without its sample, is wrong"
    ours, true_ids = pair(family)
    assert ours.fast_engine.ready()
    wrong = []
    for start in range(0, len(texts), TEXTS_PER_CALL):
        some = texts[start:start + TEXTS_PER_CALL]
        encoded, _ = ours.fast_engine._routed(as_strings(some))
        expected = true_ids(some)
        same_ids = encoded.ids.tolist() == list(chain.from_iterable(expected))
        if same_ids and np.diff(encoded.offsets).tolist() == list(map(len, expected)): continue
        wrong += [text for row, text in enumerate(some) if encoded.row(row) != expected[row]]
    return [ascii(text[:80]) for text in sorted(wrong, key=len)[:10]]


@pytest.mark.parametrize('family', ALL)
def test_awkward_texts_get_the_true_ids(family):
    draws = random.Random(0)
    characters = [*CODE_POINTS[:256], *draws.sample(ASSIGNED, 400), *draws.sample(CODE_POINTS, 50)]
    in_context = [draws.choice(CONTEXTS).replace('@', o) for o in characters for _ in range(3)]
    assert differing(family, awkward(pair(family)[0], 1000, 0) + in_context) == []


@pytest.mark.parametrize('family', ALL)
def test_the_engine_does_nearly_all_of_an_ordinary_job(family):
    ours, true_ids = pair(family)
    texts = [o for o in ENGLISH[:200_000].split('\n\n') if o.strip()]
    engine = ours.fast_engine
    texts_before = engine.n_texts
    referred_before = engine.n_referred
    assert [o.tolist() for o in ours.encode_batch(texts)] == true_ids(texts)
    assert engine.n_texts - texts_before == len(texts)
    assert engine.n_referred - referred_before < len(texts) / 100


@pytest.mark.parametrize('family', ['t5', 'albert'])
def test_unigram_ties_fall_as_in_the_users_own_tokenizer(family, tmp_path):
    texts = tied(10_000, random.Random(0))
    ours, true_ids = pair(family)
    assert differing(family, texts) == []
    restored = pickle.loads(pickle.dumps(ours)).with_reference()
    assert rows_of(restored.encode_batch(texts)) == true_ids(texts)

    path = tmp_path / 'tokenizer.json'
    path.write_text(definition(family))
    from_file = Tokenizer.from_file(str(path)).encode_batch(texts, add_special_tokens=False)
    assert rows_of(HFTokenizer(path).encode_batch(texts)) == [o.ids for o in from_file]


@pytest.mark.proof
@pytest.mark.parametrize('family', ALL)
def test_every_code_point_gets_the_true_ids(family):
    gc.freeze()  # or most of the time goes into scanning the loaded libraries for cycles
    assert differing(family, [f"{o}'t" for o in CODE_POINTS]) == []
    for context in '@', ' '.join(CONTEXTS[1:]):
        assert differing(family, [context.replace('@', o) for o in ASSIGNED]) == []


@pytest.mark.proof
@pytest.mark.parametrize('family', ALL)
def test_many_awkward_and_real_texts_get_the_true_ids(family):
    "TEXT may name a further text"
    assert differing(family, awkward(pair(family)[0], 40_000, 1)) == []
    text = Path(os.environ['TEXT']).read_text() if os.environ.get('TEXT') else ENGLISH
    assert differing(family, [*text.split('\n\n'), text[:2_000_000], 'ab' * 100_000]) == []


@pytest.mark.parametrize('family', ['gpt2', 'qwen', 'llama2', 'mistral', 'bert', 't5'])
@pytest.mark.parametrize('flag', ['lstrip', 'rstrip', 'single_word', 'normalized'])
def test_added_tokens_of_every_kind_get_the_true_ids(family, flag):
    theirs = reference(family)
    theirs.add_tokens(
        [AddedToken(o, **{'normalized': False, flag: True}) for o in ('FooBar', '<x>')]
    )
    texts = mixed(
        ['FooBar', 'foobar', '<x>', *' \n\xa0.aé', 'some words'], 12_000, random.Random(0)
    )
    with warnings.catch_warnings(action='error', category=RuntimeWarning):
        ours = HFTokenizer(theirs).encode_batch(texts)
    assert [o.tolist() for o in ours] == [
        o.ids for o in theirs.encode_batch(texts, add_special_tokens=False)
    ]


def changed(family, part, **changes):
    config = json.loads(definition(family))
    config[part] = (config[part] or {}) | changes
    return Tokenizer.from_str(json.dumps(config))


@pytest.mark.parametrize(
    'family, part, changes',
    [
        ('gpt2', 'model', dict(dropout=0.1)),
        ('gpt2', 'normalizer', dict(type='Lowercase')),
        ('gpt2', 'pre_tokenizer', dict(use_regex=False)),
        ('bert', 'pre_tokenizer', dict(type='Whitespace')),
        ('t5', 'normalizer', dict(type='NFKC')),
        ('llama2', 'model', dict(byte_fallback=False)),
    ],
)
def test_an_unproved_design_gets_no_engine(family, part, changes):
    assert not HFTokenizer(changed(family, part, **changes)).may_mismatch


@pytest.mark.parametrize(
    'family, part, changes',
    [
        ('bert', 'model', dict(max_input_chars_per_word=7)),
        ('bert', 'normalizer', dict(strip_accents=False)),
        ('bert', 'normalizer', dict(clean_text=False)),
        ('bert', 'normalizer', dict(handle_chinese_chars=False)),
        ('bert-cased', 'normalizer', dict(strip_accents=True)),
        ('gpt2', 'model', dict(ignore_merges=True)),
        ('mistral', 'pre_tokenizer', dict(split=True)),
        ('mistral', 'pre_tokenizer', dict(prepend_scheme='never')),
        ('mistral', 'pre_tokenizer', dict(prepend_scheme='always')),
    ],
)
def test_options_within_a_design_get_the_true_ids(family, part, changes):
    theirs = changed(family, part, **changes)
    texts = mixed([*SPACES, *BITS, '<s>', *' '.join(SCRIPTS).split()], 12_000, random.Random(0))
    with warnings.catch_warnings(action='error', category=RuntimeWarning):
        ours = HFTokenizer(theirs).encode_batch(texts)
    assert [o.tolist() for o in ours] == [
        o.ids for o in theirs.encode_batch(texts, add_special_tokens=False)
    ]


def test_a_pattern_that_the_engine_refuses_falls_back():
    theirs = Tokenizer.from_str(definition('llama3').replace('{1,3}', '{1,2}'))
    ours = HFTokenizer(theirs)
    assert (
        ours.encode_batch([ENGLISH]).tokens.tolist()
        == theirs.encode(ENGLISH, add_special_tokens=False).ids
    )
    assert not ours.may_mismatch


def test_a_missing_engine_falls_back(monkeypatch):
    monkeypatch.setitem(sys.modules, 'tokie', None)
    proving.checked_engine_of.cache_clear()
    ours, true_ids = pair('bert')
    assert not ours.may_mismatch
    assert [ours.encode_batch([ENGLISH]).tokens.tolist()] == true_ids([ENGLISH])
    proving.checked_engine_of.cache_clear()


def test_an_engine_with_another_api_falls_back(monkeypatch):
    monkeypatch.setattr('tokie.Tokenizer', object)
    proving.checked_engine_of.cache_clear()
    ours, true_ids = pair('bert')
    text = ENGLISH[:140_000]
    assert [ours.encode_batch([text]).tokens.tolist()] == true_ids([text])
    assert not ours.may_mismatch
    proving.checked_engine_of.cache_clear()


FAULTY = [f'Text {i} has a fault in it.' for i in range(10_000)]


@pytest.mark.parametrize(
    'texts', [FAULTY, [' '.join(FAULTY)]], ids=['short texts', 'one long text']
)
def test_a_batch_is_redone_when_the_sample_differs(texts):
    ours, true_ids = pair('gpt2')
    with break_engine(), pytest.warns(RuntimeWarning, match='gigatoken gave other ids'):
        assert [o.tolist() for o in ours.encode_batch(texts)] == true_ids(texts)


def test_a_piece_raises_when_the_sample_differs():
    ours, _ = pair('gpt2')
    with break_engine():
        assert len(ours.with_reference().encode_piece(as_strings(FAULTY)).lens) == len(FAULTY)
        with pytest.raises(EngineMismatch, match='has a fault'):
            ours.encode_piece(as_strings(FAULTY))


def test_an_engine_that_fails_its_trial_is_never_used():
    ours, true_ids = pair('gpt2')
    with break_engine('The'):
        assert ours.encode_piece(as_strings([ENGLISH])).tokens.tolist() == true_ids([ENGLISH])[0]
        assert not ours.may_mismatch


LATE_FAULT = [*(f'Text {i} is quite sound.\n' for i in range(40_000)), *(f'{o}\n' for o in FAULTY)]
EXECUTORS = {
    'alone': nullcontext,
    'threads': lambda: ThreadPoolExecutor(2),
    'forked': lambda: ProcessPoolExecutor(2, get_context('fork')),
}


@pytest.mark.parametrize('executor', EXECUTORS)
@pytest.mark.parametrize('kind', ['file', 'generator'])
def test_a_streaming_job_is_redone_when_the_sample_differs(tmp_path, kind, executor):
    ours, true_ids = pair('gpt2')
    path = tmp_path / 'a.txt'
    path.write_text(''.join(LATE_FAULT))
    source = path if kind == 'file' else iter(LATE_FAULT)
    with break_engine(), EXECUTORS[executor]() as workers:
        with pytest.warns(RuntimeWarning, match='gigatoken gave other ids'):
            pre_tokenize(source, ours, tmp_path / 'tokens', executor=workers)
    assert rows_of(Corpus.open(tmp_path / 'tokens')) == true_ids(LATE_FAULT)


@pytest.mark.parametrize('family', ['gpt2', 'bert'])
def test_a_forked_worker_can_use_an_engine_that_its_parent_has_used(family):
    ours, _ = pair(family)
    expected = ours.encode_batch(LATE_FAULT)
    with get_context('fork').Pool(1) as pool:
        found = pool.apply_async(ours.encode_batch, [LATE_FAULT]).get(timeout=60)
    assert np.array_equal(found.tokens, expected.tokens)
