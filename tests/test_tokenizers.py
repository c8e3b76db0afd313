"Our ids against transformers', torchtext's and plain Python's"
import pickle
import random
from collections import Counter
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
from fastai.text.all import TfmdLists
from helpers import python, rows_of
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from tokenizer_zoo import (
    ENGLISH,
    LIKE_LLAMA,
    SCRIPTS,
    reference,
    sentencepiece_model,
    tiktoken_encoding,
)

from fastdata import ByteTextTokenizer, Corpus, HFTokenizer, Vocab, VocabTokenizer, pre_tokenize

GPT2, ROBERTA, BERT = (
    'openai-community/gpt2',
    'FacebookAI/roberta-base',
    'google-bert/bert-base-uncased',
)
BITS = [
    '<mask>',
    ' <mask>',
    '[MASK]',
    '<s>',
    '</s>',
    '<|endoftext|>',
    '<extra_id_3>',
    '<added>',
    'fooBar',
    "'s",
    "'LL",
    *' \n\t\xa0\u2003\u3000\x85\x1c\u200b\0\ufeff',
    '  ',
    '\r\n',
    'a',
    'Zoo',
    'é',
    'e\u0301',
    '👩‍👩‍👧',
    '中',
    '٣½',
    '1.5',
]
AWKWARD = [''.join(random.Random(i).choices(BITS, k=i % 9)) for i in range(3000)]


@given(st.lists(st.text().filter(lambda o: '<' not in o), min_size=1))
def test_bytes_have_the_ids_of_byt5(texts):
    from transformers import ByT5Tokenizer
    ours = ByteTextTokenizer(add_eos=True, extra_ids=125)
    theirs = ByT5Tokenizer()
    assert (
        rows_of(ours.encode_batch(texts))
        == [ours(o).tolist() for o in texts]
        == theirs(texts).input_ids
    )
    assert ours.sentinel_ids == theirs.convert_tokens_to_ids(
        [f'<extra_id_{j}>' for j in range(125)]
    )
    assert [ours.decode(ours(o)) for o in texts] == texts


@given(st.lists(st.integers(-200, 400) | st.just(-100)))
def test_bytes_decode_whatever_a_model_gives(ids):
    raw = b''.join(
        bytes([o - 3]) if 3 <= o < 259 else b'' if o in (-100, 0, 1, 2) else '\ufffd'.encode()
        for o in ids
    )
    assert ByteTextTokenizer().decode(ids) == raw.decode(errors='replace')


@pytest.mark.parametrize(
    'name, added',
    [
        *product([GPT2, ROBERTA, BERT], [[], ['<added>'], ['fooBar']]),
        ('google-t5/t5-small', ['fooBar']),
        ('FacebookAI/xlm-roberta-base', []),
    ],
)
def test_subwords_have_exactly_the_wrapped_ids(tmp_path, pretrained, name, added):
    theirs = deepcopy(pretrained(name)) if added else pretrained(name)
    theirs.add_tokens(added)
    expected = theirs(AWKWARD, add_special_tokens=False).input_ids
    theirs.backend_tokenizer.enable_truncation(4)
    theirs.backend_tokenizer.enable_padding(length=9)
    before = theirs.backend_tokenizer.to_str()
    ours = HFTokenizer(theirs)
    stored = pre_tokenize(AWKWARD * 10, ours, tmp_path / 'a')  # enough for an engine
    assert rows_of(stored) == expected * 10
    assert stored.dtype == ('int32' if 'xlm' in name else 'uint16')
    assert theirs.backend_tokenizer.to_str() == before
    restored = pickle.loads(pickle.dumps(Corpus.open(tmp_path / 'a').tok))
    assert [restored(o).tolist() for o in AWKWARD[:50]] == expected[:50]


def test_subwords_from_a_folder_a_bare_tokenizer_and_one_in_python(tmp_path, pretrained):
    from transformers import ByT5Tokenizer

    for theirs, bare in (
        (pretrained(BERT), pretrained(BERT).backend_tokenizer),
        (ByT5Tokenizer(), ByT5Tokenizer()),
    ):
        folder = tmp_path / type(theirs).__name__
        theirs.save_pretrained(folder)
        pre_tokenize(['x'], HFTokenizer(folder), tmp_path / 'a')
        for ours in Corpus.open(tmp_path / 'a').tok, HFTokenizer(bare):
            assert (
                ours.with_ends(*ours.template)('Hi thére').tolist() == theirs('Hi thére').input_ids
            )


def test_sentinels_are_found_by_name_and_do_not_move(pretrained):
    theirs = deepcopy(pretrained('google-t5/t5-small'))
    before = HFTokenizer(theirs).sentinel_ids
    theirs.add_special_tokens({'cls_token': '<new>'})
    assert HFTokenizer(theirs).sentinel_ids == before == list(range(32099, 31999, -1))


def test_byte_counts_of_subwords_add_up_to_the_text(pretrained):
    tok = HFTokenizer(pretrained(GPT2))
    text = 'Naïve 中文 text,\n\n  twice 🙂'
    assert tok.token_bytes[tok(text)].sum() == len(text.encode())


SPACED = st.lists(
    st.text(
        st.sampled_from(
            [*'aBΣİé中🙂', *(chr(c) for c in range(0x3001) if chr(c).isspace()), '\u200b']
        )
    ),
    min_size=1,
)


@given(SPACED, st.sampled_from(['whitespace', 'chars']), st.booleans())
def test_words_split_as_python_does(texts, split, lower):
    rows = [
        [o.lower() if lower else o for o in (text.split() if split == 'whitespace' else text)]
        for text in texts
    ]
    tok = VocabTokenizer(split=split, lower=lower).fit(texts)
    assert tok.vocab.freqs == Counter(sum(rows, []))
    for corpus in (
        tok.encode_batch(texts),
        VocabTokenizer(split=split, lower=lower).fit_encode([texts])[0],
    ):
        assert [[tok.itos[i] for i in row] for row in corpus] == rows
    assert [tok(o).tolist() for o in texts] == rows_of(tok.encode_batch(texts))


@given(
    st.dictionaries(
        st.text('abZé<>unk', min_size=1, max_size=3) | st.just('<pad>'), st.integers(1, 4)
    ),
    st.integers(1, 3),
    st.none() | st.integers(1, 5),
)
def test_a_vocabulary_has_the_order_of_torchtext(counts, min_freq, max_size):
    from torchtext.vocab import Vocab as Theirs
    options = dict(specials=['<unk>', '<pad>', '0'], min_freq=min_freq, max_size=max_size)
    assert Vocab(counts, **options).itos == Theirs(Counter(counts), **options).itos


def test_looking_up_an_unknown_token_never_adds_it(tmp_path):
    counts = {'a': 3, 'b': 1, '<pad>': 7}
    with pytest.raises(KeyError, match='zzz'): Vocab(counts, ['<pad>'])['zzz']
    Vocab(counts, ['<pad>', 'OOV', '<pad>'], unk='OOV').save(tmp_path / 'v.json')
    vocab = Vocab.load(tmp_path / 'v.json')
    assert vocab['zzz'] == vocab.stoi['zzz'] == VocabTokenizer(vocab).unk_token_id == 1
    assert list(vocab.stoi) == vocab.itos == ['<pad>', 'OOV', 'a', 'b']


@pytest.mark.parametrize('counts', [{'a': 1, 'b': 1}, {'a': 1}, {'<unused_0>': 1}])
def test_the_size_is_always_rounded_up(counts):
    assert len(set(Vocab(counts, size_multiple=4).itos)) == 4


@pytest.mark.parametrize(
    'content',
    [
        'the\t9\n,\t7\n007\t2\n',
        '\ufeffthe 9\r\n\r\n, 7\r\n007 2',
        'Token,Count\nthe,9\n",",7\n007,2\n',
        'My words;\n;\ntoken;freq\nthe;9\n,;7\n007;2\n',
        'the 9\n007 2\n, 7\n',
    ],
)
def test_count_files_read_alike_however_they_are_saved(tmp_path, content):
    (tmp_path / 'a.txt').write_bytes(content.encode())
    assert Vocab.load(tmp_path / 'a.txt').freqs == {'the': 9, ',': 7, '007': 2}


def test_files_of_ids_are_not_taken_for_counts(tmp_path):
    saved = {
        'a.txt': '<pad> 0\nthe 1\n, 2\n',
        'b.txt': '<pad>\nthe\n,\n',
        'c.json': '{"the": 1, ",": 2, "<pad>": 0}',
    }
    for name, content in saved.items():
        (tmp_path / name).write_text(content)
        assert Vocab.load(tmp_path / name).itos == ['<pad>', 'the', ',']
    (tmp_path / 'd.json').write_text('{"<pad>": 1, "the": 2, "of": 3}')
    with pytest.raises(ValueError, match='rise like ids'): Vocab.load(tmp_path / 'd.json')


def test_a_pipeline_builds_the_vocabulary_from_its_training_split():
    lists = TfmdLists(['a b', 'b c', 'z'], [VocabTokenizer()], splits=[[0, 1], [2]])
    assert [lists.decode(o) for o in lists] == ['a b', 'b c', '<unk>']


def test_a_store_keeps_a_vocabulary_but_not_a_function(tmp_path):
    pre_tokenize(['a-b'], VocabTokenizer(split=lambda o: o.split('-')), tmp_path / 'a')
    corpus = Corpus.open(tmp_path / 'a')
    assert corpus.tok.decode(np.array(corpus[0])) == 'a b'
    with pytest.raises(ValueError, match='not kept in a store'): corpus.tok('a-b')


@pytest.mark.parametrize('family', ['gpt2', 'roberta', 'bert', 't5', 'llama2'])
def test_subwords_decode_any_ids_as_their_library_does(family):
    theirs = reference(family)
    theirs.add_tokens(['中 文', "n't"])
    ours = HFTokenizer(theirs)
    rng = random.Random(0)
    pools = range(300), range(ours.vocab_size), range(ours.vocab_size - 3, ours.vocab_size)
    rows = [[rng.choice(rng.choice(pools)) for _ in range(i % 7)] for i in range(3000)]
    rows += [list(range(ours.vocab_size)), *rows_of(ours.encode_batch(AWKWARD[:500]))]
    assert [ours.decode(o, specials=True) for o in rows] == theirs.decode_batch(
        rows, skip_special_tokens=False
    )
    assert (
        ours.decode([ours.end_id, 900, -100, 10**9]) == theirs.decode([900]) + ours.sep + '\ufffd'
    )
    with pytest.raises(ValueError, match='no id -1'): ours.decode([-1], errors='strict')
    assert len(pickle.dumps(ours)) < 2 * len(theirs.to_str().encode())


def test_a_tiktoken_encoding_keeps_its_ids_in_a_store(tmp_path):
    theirs = tiktoken_encoding('cl100k_base', 'llama3')
    texts = [*SCRIPTS, 'a<|endoftext|>b']
    pre_tokenize(texts, HFTokenizer(theirs, add_eos=True), tmp_path / 'a')
    corpus = Corpus.open(tmp_path / 'a')
    expected = [[*theirs.encode(o, allowed_special='all'), theirs.eot_token] for o in texts]
    assert rows_of(corpus) == expected
    assert rows_of(corpus.tok.encode_batch(texts)) == expected
    assert [corpus.tok.text(o) for o in expected[:-1]] == SCRIPTS
    assert corpus.tok.token_bytes[expected[3][:-1]].sum() == len(texts[3].encode())


@pytest.mark.parametrize('options', [{}, LIKE_LLAMA], ids=['unigram', 'bpe'])
def test_a_sentencepiece_model_keeps_its_ids_in_a_store(tmp_path, options):
    path = tmp_path / 'tokenizer.model'
    path.write_bytes(sentencepiece_model(ENGLISH[:100_000], 800, **options))
    theirs = SentencePieceProcessor(str(path))
    texts = [*SCRIPTS, '<s> is text', '']
    pre_tokenize(texts, HFTokenizer(path, add_bos=True), tmp_path / 'a')
    expected = theirs.encode(texts, add_bos=True)
    assert rows_of(HFTokenizer(theirs, add_bos=True).encode_batch(texts)) == expected
    path.unlink()
    corpus = Corpus.open(tmp_path / 'a')
    assert rows_of(corpus) == expected
    assert rows_of(corpus.tok.encode_batch(texts)) == expected
    assert corpus.tok.text(expected[1]) == theirs.decode(expected[1])
    assert corpus.tok.text(expected[1], specials=True) == '<s> ' + theirs.decode(expected[1])


@pytest.mark.parametrize(
    'name, content', [('a.json', b'{"model": 3}'), ('a.model', b'text'), ('a.txt', b'')]
)
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f'{name} is not a tokenizer.json'):
        HFTokenizer(tmp_path / name)


def test_pickles_name_only_public_classes_and_keep_what_a_description_cannot(pretrained):
    from transformers import ByT5Tokenizer
    by_line = VocabTokenizer(split=str.splitlines, min_freq=2, add_eos=True)
    texts = ['a b\na b\nc']
    toks = [ByteTextTokenizer(extra_ids=2), by_line.fit(texts), HFTokenizer(ByT5Tokenizer()),
            HFTokenizer(pretrained(GPT2)).with_reference()]
    for tok in toks:
        saved = pickle.dumps(tok)
        assert b'fastdata.' not in saved
        assert pickle.loads(saved).describe() == tok.describe()
        assert rows_of(pickle.loads(saved).encode_batch(texts)) == rows_of(tok.encode_batch(texts))
        assert not pickle.loads(saved).may_mismatch
    assert pickle.loads(pickle.dumps(by_line)).fit(texts).itos == by_line.fit(texts).itos


def test_tokenizing_loads_neither_torch_nor_fastai():
    code = ("import sys, fastdata as fd\n"
            "for tok in fd.ByteTextTokenizer(), fd.VocabTokenizer().fit(['a']):\n"
            "    tok.decode(tok.encode_batch(['a'])[0])\n"
            "fd.HFTokenizer\n"
            "print({'torch', 'fastai'} & set(sys.modules))")
    assert python(code).stdout.strip() == 'set()'
