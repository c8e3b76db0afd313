"Translation, tagging and classification"
import gzip

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import TOK, everything, listed, sentences, tagged
from hypothesis import given
from hypothesis import strategies as st

import fastdata as fd


def write(folder, name, en, de):
    (folder / f'{name}.en').write_bytes(''.join(o + '\n' for o in en).encode())
    (folder / f'{name}.de').write_bytes(''.join(o + '\n' for o in de).encode())


@pytest.mark.parametrize('shared', [False, True])
@pytest.mark.parametrize('left', [False, True])
def test_vocabularies_and_batches_are_those_of_torchtext(tmp_path, shared, left):
    from torchtext import data
    from torchtext.datasets import TranslationDataset
    write(tmp_path, 'train', sentences(80), [o.title().replace('A', '\xa0x\t') for o in sentences(80, 1)])
    write(tmp_path, 'val', ['the unseen'], ['Neu'])
    src = data.Field(init_token='<bos>', eos_token='<eos>', batch_first=True, pad_first=left)
    trg = src if shared else data.Field(init_token='<bos>', eos_token='<eos>', batch_first=True)
    theirs = TranslationDataset(f'{tmp_path}/train', ('.en', '.de'), (src, trg))
    for field in src, trg: field.build_vocab(theirs, min_freq=2)
    tok = fd.VocabTokenizer(add_bos=True, add_eos=True, min_freq=2)
    dls = fd.translation_dls(tmp_path, ('.en', '.de'), tok=tok, shared=shared, pad_left=left)
    assert (dls.tok.itos, dls.trg_tok.itos) == (src.vocab.itos, trg.vocab.itos)
    x, shifted, mask, y = everything(dls.train_ds)
    assert torch.equal(x, src.process(list(theirs.src))) and torch.equal(mask, x != 1)
    trg.pad_first = False
    target = trg.process(list(theirs.trg))
    assert torch.equal(y, target[:, 1:].masked_fill(target[:, 1:] == 1, -100))
    assert torch.equal(shifted[y != -100], target[:, :-1][y != -100])


def test_p17_p18_d22_pairs_stay_aligned(tmp_path):
    write(tmp_path, 'train', ['a\rb\u2029c', ' ', 'd'], ['x', 'y', 'z'])
    with pytest.warns(fd.DataWarning, match='1 pairs with a blank'):
        dls = fd.translation_dls(tmp_path / 'train', ('en', 'de'), valid='train')
    assert [dls.train_ds.decode(o)[::3] for o in dls.train_ds] == [('<bos> a b c <eos>', 'x <eos>'),
                                                                   ('<bos> d <eos>', 'z <eos>')]
    write(tmp_path, 'train', 'abc', 'xy')
    with pytest.raises(ValueError, match='3 lines and .* has 2'): fd.translation_dls(tmp_path, ('.en', '.de'))


def test_translation_options_reach_every_loader(tmp_path):
    for name in 'train', 'dev', 'test': write(tmp_path, name, sentences(60), sentences(60, 1))
    (tmp_path / 'train.en.gz').write_bytes(gzip.compress((tmp_path / 'train.en').read_bytes()))
    (tmp_path / 'train.en').unlink()
    with pytest.warns(fd.DataWarning, match='longer than 8'):
        dls = fd.translation_dls(tmp_path, ('.en', '.de'), test='test', max_pairs=40, seq_len=8, fixed_width=True, bs=4,
                                 valid_bs=9)
    assert [tuple(o.one_batch()[0].shape) for o in dls.loaders] == [(4, 8), (9, 8), (9, 8)]
    assert {len(o.dataset) + o.n_overflowed for o in dls.loaders} == {40}
    dls = fd.translation_dls(tmp_path, ('.en', '.de'), max_tokens=50, pad_to_multiple=4)
    assert all(o.numel() <= 50 and not o.shape[1] % 4 for dl in dls.loaders for batch in dl for o in batch)


def test_two_columns_are_split_before_the_vocabulary_is_built():
    frame = pd.DataFrame({'en': [f'w{i}' for i in range(20)], 'de': [f'W{i}' for i in range(20)]})
    dls = fd.translation_dls(frame, field=('en', 'de'), valid=5)
    assert len(dls.tok.vocab) == len(dls.trg_tok.vocab) == 4 + 15
    assert all(x.split()[1].upper() == y.split()[0] for x, _, _, y in map(dls.train_ds.decode, dls.train_ds))
    assert {dls.valid_ds.decode(o)[0] for o in dls.valid_ds} == {'<bos> <unk> <eos>'}


@pytest.mark.parametrize('name',
                         ['google-bert/bert-base-cased', 'FacebookAI/roberta-base', 'FacebookAI/xlm-roberta-base'])
def test_tags_sit_where_word_ids_puts_them(name):
    from transformers import AutoTokenizer
    theirs, (words, tags) = AutoTokenizer.from_pretrained(name, add_prefix_space=True), tagged(20)
    words[0][0] = "@Hyper-parameter's🙂"
    dls = fd.tagging_dls((words, tags), theirs if 'FacebookAI/r' not in name else name, valid=(words, tags))
    encoded = theirs(words, is_split_into_words=True)
    for i, (x, mask, y) in enumerate(dls.train_ds):
        ids = encoded.word_ids(i)
        labels = [-100 if w in (None, last) else dls.classes.index(tags[i][w]) for last, w in zip([None, *ids], ids)]
        assert (x[mask].tolist(), y[mask].tolist()) == (encoded.input_ids[i], labels)


@given(st.lists(st.lists(st.sampled_from(['a', 'bcd', ',', '…', 'naïve']), max_size=15), min_size=1).filter(any),
       st.integers(9, 20), st.none() | st.integers(1, 12))
def test_d20_long_sentences_are_split_within_the_limits_and_map_back(words, seq_len, max_chars):
    tags = [[f'T{i % 3}' for i in range(len(o))] for o in words]
    dataset = fd.TaggingDataset(words, tags, TOK.with_ends(True, True), seq_len=seq_len, max_chars=max_chars)
    x, _, y = everything(dataset)
    rows = [TOK.decode(o).split() for o in x]
    assert x.shape[1] <= seq_len and sum(rows, []) == sum(words, []) and dataset.word_tags(y) == tags
    assert all(len(o) < 2 or len(''.join(o)) <= (max_chars or 99) for o in rows)


def test_given_delimiters_and_words_without_tokens(pretrained):
    words, bert = ['a', '|', 'b', ',', '\u200b'], fd.HFTokenizer(pretrained('google-bert/bert-base-cased'))
    dataset = fd.TaggingDataset([words], [[0, 1, 2, 3, 4]], bert, seq_len=4, delimiters=['|'])
    assert [dataset.show_input(o) for o in dataset] == ['a |', 'b, [UNK]']


def test_class_ids_and_their_names_are_kept():
    dls = fd.tagging_dls(([['a', 'b', 'c']] * 20, [[0, 3, -100]] * 20))
    assert dls.classes == [0, 1, 2, 3] and dls.train_ds[0][2].tolist() == [0, 3, -100]
    features = datasets.Features(text=datasets.Value('string'), label=datasets.ClassLabel(names=['z', 'y', 'x']))
    dls = fd.classification_dls(datasets.Dataset.from_dict(dict(text=['a', 'b'] * 9, label=[0, 2] * 9), features))
    assert dls.classes == ['z', 'y', 'x'] and set(everything(dls.train_ds)[2].tolist()) == {0, 2}
    assert fd.classification_dls((['a', 'b'], ['p', 'n']), valid=(['c'], [' p'])).classes == ['n', 'p']


def test_class_names_that_are_digits_are_not_taken_for_ids():
    features = datasets.Features(text=datasets.Value('string'), label=datasets.ClassLabel(names=['0', '10', '1']))
    table = datasets.Dataset.from_dict(dict(text=['a', 'b', 'c'], label=[0, 1, 2]), features)
    assert everything(fd.classification_dls(table, valid=table).valid_ds)[2].tolist() == [0, 1, 2]


def test_only_ends_that_are_there_are_set_aside():
    data = fd.Corpus.from_seqs([[2, 7, 1], [7], []], TOK.with_ends(True, True))
    assert everything(fd.PairDataset(data, data))[3].tolist() == [[7, 1], [7, 1], [1, -100]]
    assert everything(fd.LabeledDataset(data, [0] * 3))[0].tolist() == [[2, 7, 1], [7, 1, 0], [1, 0, 0]]


def test_validation_files_are_never_the_training_files(tmp_path):
    write(tmp_path, 'val', sentences(20), sentences(20))
    assert [len(o.dataset) for o in fd.translation_dls(tmp_path / 'val', ('.en', '.de')).loaders] == [18, 2]


def test_tagged_tables():
    words, tags = tagged()
    for table in pd.DataFrame(dict(Tokens=words, ner=tags)), datasets.Dataset.from_dict(dict(tokens=words, ner=tags)):
        dls = fd.tagging_dls(table, field='tokens', label='ner')
        test = dls.test_dl(table, with_labels=True).dataset
        assert test.word_tags(everything(test)[2]) == tags


def test_labels_stay_with_their_texts_from_every_source(tmp_path):
    labels = [i % 11 for i in range(44)]
    frame = pd.DataFrame(dict(text=[f'is {o}' for o in labels], label=labels))
    frame.to_csv(tmp_path / 'a.csv', sep=';')
    frame.to_json(tmp_path / 'a.jsonl', orient='records', lines=True)
    for i, (text, label) in enumerate(frame.values):
        (folder := tmp_path / 'set' / ('train' if i < 33 else 'test') / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / f'{i}.txt').write_text(text)
    made = [fd.classification_dls(o, TOK) for o in (frame, tmp_path / 'a.csv', tmp_path / 'a.jsonl')]
    made += [fd.classification_dls(tmp_path / 'set', TOK, valid=tmp_path / 'set' / 'test')]
    made += [fd.classification_dls(o, TOK, label=labels) for o in (list(frame.text), TOK.encode_batch(frame.text))]
    for dls in made:
        assert [int(o) for o in dls.classes] == list(range(11)) and len(dls.train_ds) + len(dls.valid_ds) == 44
        assert all(TOK.decode(x) == f'is {y}' for dl in dls.loaders for x, _, y in dl.dataset)


def test_a_subword_tokenizer_frames_and_limits_texts_as_its_model_expects(pretrained):
    theirs, texts = pretrained('google-bert/bert-base-uncased'), ['Short.', 'long ' * 600]
    with pytest.warns(fd.DataWarning, match='were cut'):
        dls = fd.classification_dls(texts, theirs, label=[0, 1], valid=dict(text=texts, label=[0, 1]))
    expected = theirs(texts, truncation=True, padding=True)
    assert [o.tolist() for o in everything(dls.train_ds)[:2]] == [expected.input_ids, expected.attention_mask]


@pytest.mark.parametrize('kind', [pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_tagging_takes_any_arrow_type_of_string(kind):
    words, tags = tagged(10)
    columns = [pa.array([['unused'], *o], pa.list_(kind))[1:] for o in (words, tags)]
    ours, plain = (fd.tagging_dls(o, seed=0) for o in (pa.table(columns, ['words', 'tags']), (words, tags)))
    assert ours.classes == plain.classes and listed(ours.train) == listed(plain.train)


def test_stars_are_classes_and_class_ids_stay_ids():
    for labels, classes in ([1, 2, 5], [1, 2, 5]), ([0, 4], [0, 4]), ([0, 1, 3], [0, 1, 2, 3]):
        dls = fd.classification_dls([str(o) for o in labels * 9], TOK, label=labels * 9)
        assert dls.classes == classes and all(TOK.decode(x) == str(classes[y]) for x, _, y in dls.train_ds)


def test_pairs_keep_to_the_limit_of_their_model_and_pad_alike(pretrained):
    frame = pd.DataFrame(dict(src=['a', 'a b', 'long ' * 1100], trg=['b', 'b c d', 'e']))
    with pytest.warns(fd.DataWarning, match='longer than 1024'):
        dls = fd.translation_dls(frame, tok=pretrained('openai-community/gpt2'), valid=frame[:2])
    x, decoder_input, *_ = everything(dls.train_ds)
    assert len(x) == 2 and x[0, -1] == decoder_input[0, -1] == 50256


def test_parallel_files_are_found_as_they_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / 'm').mkdir()
    for name, n in ('train.de-en', 30), ('valid.de-en', 7), ('held', 5): write(folder, name, sentences(n), sentences(n))
    made = [fd.translation_dls('m/train.de-en', ('en', 'de'), valid=o) for o in (None, 'held', 'm/held')]
    assert [(len(o.train_ds), len(o.valid_ds)) for o in made] == [(30, 7), (30, 5), (30, 5)]
    assert listed(made[0].test_dl(folder / 'held.en')) == listed(made[0].test_dl(sentences(5)))


@pytest.mark.parametrize(('call', 'message'), [
    (lambda: fd.translation_dls('.', ('en', 'de'), header=1), 'header is for tables'),
    (lambda: fd.translation_dls(pd.DataFrame(), ('en', 'de')), 'pass field='),
    (lambda: fd.classification_dls(['a'], label=[0], sentences='lines'), 'one label'),
    (lambda: fd.LabeledDataset(TOK.encode_batch(['a']), None), 'pass the classes'),
    (lambda: fd.VocabTokenizer(['a'], specials=['<mask>']), 'new vocabulary'),
    (lambda: fd.tagging_dls(pd.DataFrame(dict(words=["['a', 'b']"], tags=["['O', 'O']"]))), 'saved as text'),
    (lambda: fd.classification_dls((['a'] * 9, [0] * 9), valid=1).test_dl([pd.Series(['a', 0])]), 'row of a table')])
def test_a_mistaken_call_is_told_its_mistake(call, message):
    with pytest.raises((TypeError, ValueError), match=message): call()
