"Our ids against transformers', torchtext's and plain Python's"
import pickle
import random
from collections import Counter
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
from fastai.text.all import TfmdLists
from helpers import rows_of
from hypothesis import given
from hypothesis import strategies as st

from fastdata import ByteTextTokenizer, Corpus, HFTokenizer, Vocab, VocabTokenizer, pre_tokenize

GPT2, ROBERTA, BERT = 'openai-community/gpt2', 'FacebookAI/roberta-base', 'google-bert/bert-base-uncased'
BITS = ['<mask>', ' <mask>', '[MASK]', '<s>', '</s>', '<|endoftext|>', '<extra_id_3>', '<added>', 'fooBar', "'s", "'LL",
        *' \n\t\xa0\u2003\u3000\x85\x1c\u200b\0\ufeff', '  ', '\r\n', 'a', 'Zoo', 'é', 'e\u0301',
        '👩‍👩‍👧', '中', '٣½', '1.5']
AWKWARD = [''.join(random.Random(i).choices(BITS, k=i % 9)) for i in range(3000)]


@given(st.lists(st.text().filter(lambda o: '<' not in o), min_size=1))
def test_bytes_have_the_ids_of_byt5(texts):
    from transformers import ByT5Tokenizer
    ours, theirs = ByteTextTokenizer(add_eos=True, extra_ids=125), ByT5Tokenizer()
    assert rows_of(ours.encode_batch(texts)) == [ours(o).tolist() for o in texts] == theirs(texts).input_ids
    assert ours.sentinel_ids == theirs.convert_tokens_to_ids([f'<extra_id_{j}>' for j in range(125)])
    assert [ours.decode(ours(o)) for o in texts] == texts


@given(st.lists(st.integers(-200, 400) | st.just(-100)))
def test_p16_bytes_decode_whatever_a_model_gives(ids):
    raw = b''.join(bytes([o - 3]) if 3 <= o < 259 else b'' if o in (-100, 0, 1, 2) else '\ufffd'.encode() for o in ids)
    assert ByteTextTokenizer().decode(ids) == raw.decode(errors='replace')


@pytest.mark.parametrize('name, added', [*product([GPT2, ROBERTA, BERT], [[], ['<added>'], ['fooBar']]),
                                         ('google-t5/t5-small', ['fooBar']), ('FacebookAI/xlm-roberta-base', [])])
def test_d29_subwords_have_exactly_the_wrapped_ids(tmp_path, pretrained, name, added):
    theirs = deepcopy(pretrained(name)) if added else pretrained(name)
    theirs.add_tokens(added)
    expected = theirs(AWKWARD, add_special_tokens=False).input_ids
    theirs.backend_tokenizer.enable_truncation(4)
    theirs.backend_tokenizer.enable_padding(length=9)
    before, ours = theirs.backend_tokenizer.to_str(), HFTokenizer(theirs)
    assert (ours.giga is not None) == (name in (GPT2, ROBERTA) and added != ['fooBar'])
    stored = pre_tokenize(AWKWARD, ours, tmp_path / 'a')
    assert rows_of(stored) == expected and stored.dtype == ('int32' if 'xlm' in name else 'uint16')
    assert theirs.backend_tokenizer.to_str() == before
    restored = pickle.loads(pickle.dumps(Corpus.open(tmp_path / 'a').tok))
    assert [restored(o).tolist() for o in AWKWARD[:50]] == expected[:50]


def test_subwords_from_a_folder_a_bare_tokenizer_and_one_in_python(tmp_path, pretrained):
    from transformers import ByT5Tokenizer
    for theirs in pretrained(BERT), ByT5Tokenizer():
        theirs.save_pretrained(folder := tmp_path / type(theirs).__name__)
        pre_tokenize(['x'], HFTokenizer(folder), tmp_path / 'a')
        for ours in Corpus.open(tmp_path / 'a').tok, HFTokenizer(getattr(theirs, 'backend_tokenizer', theirs)):
            assert ours.with_ends(*ours.template)('Hi thére').tolist() == theirs('Hi thére').input_ids


def test_p10_sentinels_are_found_by_name_and_do_not_move(pretrained):
    theirs = deepcopy(pretrained('google-t5/t5-small'))
    before = HFTokenizer(theirs).sentinel_ids
    theirs.add_special_tokens({'cls_token': '<new>'})
    assert HFTokenizer(theirs).sentinel_ids == before == list(range(32099, 31999, -1))


def test_byte_counts_of_subwords_add_up_to_the_text(pretrained):
    tok, text = HFTokenizer(pretrained(GPT2)), 'Naïve 中文 text,\n\n  twice 🙂'
    assert tok.token_bytes[tok(text)].sum() == len(text.encode())


SPACED = st.lists(st.text(st.sampled_from([*'aBΣİé中🙂', *(chr(c) for c in range(0x3001) if chr(c).isspace()),
                                           '\u200b'])),
                  min_size=1)


@given(SPACED, st.sampled_from(['whitespace', 'chars']), st.booleans())
def test_words_split_as_python_does(texts, split, lower):
    rows = [[o.lower() if lower else o for o in (text.split() if split == 'whitespace' else text)] for text in texts]
    tok = VocabTokenizer(split=split, lower=lower).fit(texts)
    assert tok.vocab.freqs == Counter(sum(rows, []))
    for corpus in tok.encode_batch(texts), VocabTokenizer(split=split, lower=lower).fit_encode([texts])[0]:
        assert [[tok.itos[i] for i in row] for row in corpus] == rows
    assert [tok(o).tolist() for o in texts] == rows_of(tok.encode_batch(texts))


@given(st.dictionaries(st.text('abZé<>unk', min_size=1, max_size=3) | st.just('<pad>'), st.integers(1, 4)),
       st.integers(1, 3), st.none() | st.integers(1, 5))
def test_a_vocabulary_has_the_order_of_torchtext(counts, min_freq, max_size):
    from torchtext.vocab import Vocab as Theirs
    options = dict(specials=['<unk>', '<pad>', '0'], min_freq=min_freq, max_size=max_size)
    assert Vocab(counts, **options).itos == Theirs(Counter(counts), **options).itos


def test_p09_d20_d21_unknown_tokens(tmp_path):
    counts = {'a': 3, 'b': 1, '<pad>': 7}
    with pytest.raises(KeyError, match='zzz'): Vocab(counts, ['<pad>'])['zzz']
    Vocab(counts, ['<pad>', 'OOV', '<pad>'], unk='OOV').save(tmp_path / 'v.json')
    vocab = Vocab.load(tmp_path / 'v.json')
    assert vocab['zzz'] == vocab.stoi['zzz'] == VocabTokenizer(vocab).unk_token_id == 1
    assert list(vocab.stoi) == vocab.itos == ['<pad>', 'OOV', 'a', 'b']


@pytest.mark.parametrize('counts', [{'a': 1, 'b': 1}, {'a': 1}, {'<unused_0>': 1}])
def test_d24_the_size_is_always_rounded_up(counts):
    assert len(set(Vocab(counts, size_multiple=4).itos)) == 4


@pytest.mark.parametrize('content', ['the\t9\n,\t7\n007\t2\n', '\ufeffthe 9\r\n\r\n, 7\r\n007 2',
                                     'Token,Count\nthe,9\n",",7\n007,2\n',
                                     'My words;\n;\ntoken;freq\nthe;9\n,;7\n007;2\n', 'the 9\n007 2\n, 7\n'])
def test_count_files_read_alike_however_they_are_saved(tmp_path, content):
    (tmp_path / 'a.txt').write_bytes(content.encode())
    assert Vocab.load(tmp_path / 'a.txt').freqs == {'the': 9, ',': 7, '007': 2}


def test_files_of_ids_are_not_taken_for_counts(tmp_path):
    saved = {'a.txt': '<pad> 0\nthe 1\n, 2\n', 'b.txt': '<pad>\nthe\n,\n', 'c.json': '{"the": 1, ",": 2, "<pad>": 0}'}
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


@pytest.mark.parametrize('name, by_table', [(GPT2, True), (ROBERTA, True), (BERT, True), ('google-t5/t5-small', True),
                                            ('FacebookAI/xlm-roberta-base', True), ('google-t5/t5-small', False)])
def test_subwords_decode_any_ids_as_their_engine_does(pretrained, name, by_table):
    from tokenizers import Tokenizer, decoders
    theirs, rng = Tokenizer.from_str(pretrained(name).backend_tokenizer.to_str()), random.Random(0)
    theirs.add_tokens(['中 文', "n't"])
    if not by_table: theirs.decoder = decoders.Sequence([decoders.Replace('▁', ' '), decoders.Fuse(), decoders.Strip()])
    ours = HFTokenizer(theirs)
    assert (ours.marks.spellings(theirs, 1) is not None) == by_table
    pools = range(300), range(ours.vocab_size), range(ours.vocab_size - 3, ours.vocab_size)
    rows = [[rng.choice(rng.choice(pools)) for _ in range(i % 7)] for i in range(3000)]
    rows += [list(range(ours.vocab_size)), *rows_of(ours.encode_batch(AWKWARD[:500]))]
    assert [ours.decode(o, specials=True) for o in rows] == theirs.decode_batch(rows, skip_special_tokens=False)
    assert ours.decode([ours.end_id, 900, -100, 10**9]) == theirs.decode([900]) + ours.sep + '\ufffd'
    with pytest.raises(ValueError, match='no id -1'): ours.decode([-1], errors='strict')
    assert len(pickle.dumps(ours)) < 2 * len(theirs.to_str().encode())
