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

IGNORE = -100
EXTS = '.en', '.de'


def write(folder, stem, english, german):
    for ext, lines in zip(EXTS, (english, german)):
        (folder / f'{stem}{ext}').write_bytes(''.join(line + '\n' for line in lines).encode())


def shown(dataset): return [(dataset.show_input(row), dataset.show_target(row)) for row in dataset]
def targets_of(dataset): return everything(dataset)[-1]


@pytest.mark.parametrize('shared', [False, True])
@pytest.mark.parametrize('left', [False, True])
def test_vocabularies_and_batches_are_those_of_torchtext(tmp_path, shared, left):
    from torchtext import data
    from torchtext.datasets import TranslationDataset
    german = [line.title().replace('A', '\xa0x\t') for line in sentences(80, 1)]
    write(tmp_path, 'train', sentences(80), german)
    write(tmp_path, 'val', ['the unseen'], ['Neu'])
    ends = dict(init_token='<bos>', eos_token='<eos>', batch_first=True)
    src = data.Field(pad_first=left, **ends)
    trg = src if shared else data.Field(**ends)
    theirs = TranslationDataset(f'{tmp_path}/train', EXTS, (src, trg))
    for field in src, trg: field.build_vocab(theirs, min_freq=2)

    tok = fd.VocabTokenizer(add_bos=True, add_eos=True, min_freq=2)
    dls = fd.translation_dls(tmp_path, EXTS, tok=tok, shared=shared, pad_left=left)
    assert dls.tok.itos == src.vocab.itos
    assert dls.trg_tok.itos == trg.vocab.itos
    x, decoder_input, mask, y = everything(dls.train_ds)
    pad = src.vocab.stoi['<pad>']
    assert torch.equal(x, src.process(list(theirs.src)))
    assert torch.equal(mask, x != pad)
    trg.pad_first = False
    target = trg.process(list(theirs.trg))
    assert torch.equal(y, target[:, 1:].masked_fill(target[:, 1:] == pad, IGNORE))
    assert torch.equal(decoder_input[y != IGNORE], target[:, :-1][y != IGNORE])


def test_pairs_stay_aligned_past_odd_line_ends_and_blanks(tmp_path):
    write(tmp_path, 'train', ['a\rb\u2029c', ' ', 'd'], ['x', 'y', 'z'])
    with pytest.warns(fd.DataWarning, match='2 pairs with a blank'):
        dls = fd.translation_dls(tmp_path / 'train', ('en', 'de'), valid='train')
    assert shown(dls.train_ds) == [('<bos> a b c <eos>', 'x <eos>'), ('<bos> d <eos>', 'z <eos>')]


def test_parallel_files_of_different_lengths_are_refused(tmp_path):
    write(tmp_path, 'train', 'abc', 'xy')
    with pytest.raises(ValueError, match='3 lines and .* has 2'): fd.translation_dls(tmp_path, EXTS)


@pytest.fixture
def three_splits(tmp_path):
    "A folder of parallel files, one of which is compressed"
    for stem in 'train', 'dev', 'test': write(tmp_path, stem, sentences(60), sentences(60, 1))
    (tmp_path / 'train.en.gz').write_bytes(gzip.compress((tmp_path / 'train.en').read_bytes()))
    (tmp_path / 'train.en').unlink()
    return tmp_path


def test_translation_options_reach_every_loader(three_splits):
    with pytest.warns(fd.DataWarning, match='longer than 8'):
        dls = fd.translation_dls(three_splits, EXTS, test='test', max_pairs=40, seq_len=8,
                                 fixed_width=True, bs=4, valid_bs=9)
    assert [dl.one_batch()[0].shape for dl in dls.loaders] == [(4, 8), (9, 8), (9, 8)]
    assert {len(dl.dataset) + dl.n_overflowed for dl in dls.loaders} == {40}


def test_a_token_budget_bounds_each_padded_tensor_of_a_pair(three_splits):
    dls = fd.translation_dls(three_splits, EXTS, max_tokens=50, pad_to_multiple=4)
    tensors = [tensor for dl in dls.loaders for batch in dl for tensor in batch]
    assert max(tensor.numel() for tensor in tensors) <= 50
    assert {tensor.shape[1] % 4 for tensor in tensors} == {0}


def test_two_columns_are_split_before_the_vocabulary_is_built():
    frame = pd.DataFrame({'en': [f'w{i}' for i in range(20)], 'de': [f'W{i}' for i in range(20)]})
    dls = fd.translation_dls(frame, field=('en', 'de'), valid=5)
    assert len(dls.tok.vocab) == len(dls.trg_tok.vocab) == 4 + 15
    for source, target in shown(dls.train_ds): assert source.split()[1].upper() == target.split()[0]
    assert {source for source, _ in shown(dls.valid_ds)} == {'<bos> <unk> <eos>'}


@pytest.mark.parametrize('name, by_name', [('google-bert/bert-base-cased', False),
                                           ('FacebookAI/roberta-base', True),
                                           ('FacebookAI/xlm-roberta-base', False)])
def test_tags_sit_where_word_ids_puts_them(name, by_name):
    from transformers import AutoTokenizer
    theirs = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    words, tags = tagged(20)
    words[0][0] = "@Hyper-parameter's🙂"
    dls = fd.tagging_dls((words, tags), name if by_name else theirs, valid=(words, tags))
    encoded = theirs(words, is_split_into_words=True)
    for i, (x, mask, y) in enumerate(dls.train_ds):
        word_ids = encoded.word_ids(i)
        labels = [IGNORE if word in (None, previous) else dls.classes.index(tags[i][word])
                  for previous, word in zip([None, *word_ids], word_ids)]
        assert x[mask].tolist() == encoded.input_ids[i]
        assert y[mask].tolist() == labels


sentence = st.lists(st.sampled_from(['a', 'bcd', ',', '…', 'naïve']), max_size=15)


@given(st.lists(sentence, min_size=1).filter(any), st.integers(9, 20),
       st.none() | st.integers(1, 12))
def test_long_sentences_are_split_within_the_limits_and_map_back(words, seq_len, max_chars):
    tags = [[f'T{i % 3}' for i in range(len(own))] for own in words]
    dataset = fd.TaggingDataset(words, tags, TOK.with_ends(True, True), seq_len=seq_len,
                                max_chars=max_chars)
    x, _, y = everything(dataset)
    rows = [TOK.decode(ids).split() for ids in x]
    assert x.shape[1] <= seq_len
    assert sum(rows, []) == sum(words, [])
    assert dataset.word_tags(y) == tags
    too_long = [row for row in rows if max_chars and len(''.join(row)) > max_chars]
    assert all(len(row) == 1 for row in too_long)  # a word is never cut for its characters


def test_given_delimiters_and_words_without_tokens(pretrained):
    bert = fd.HFTokenizer(pretrained('google-bert/bert-base-cased'))
    words = ['a', '|', 'b', ',', '\u200b']
    dataset = fd.TaggingDataset([words], [[0, 1, 2, 3, 4]], bert, seq_len=4, delimiters=['|'])
    assert [dataset.show_input(row) for row in dataset] == ['a |', 'b, [UNK]']


def test_tags_that_are_ids_keep_their_values():
    tagged_words = [['a', 'b', 'c']] * 20, [[0, 3, IGNORE]] * 20
    dls = fd.tagging_dls(tagged_words, valid=tagged_words)
    assert dls.classes == [0, 1, 2, 3]
    assert targets_of(dls.train_ds)[0].tolist() == [0, 3, IGNORE]


def with_class_names(names, **columns):
    features = datasets.Features(text=datasets.Value('string'),
                                 label=datasets.ClassLabel(names=names))
    return datasets.Dataset.from_dict(columns, features)


def test_a_data_sets_class_names_are_kept_in_their_order():
    table = with_class_names(['z', 'y', 'x'], text=list('abcdefghijklmnopqr'), label=[0, 2] * 9)
    dls = fd.classification_dls(table)
    assert dls.classes == ['z', 'y', 'x']
    assert set(targets_of(dls.train_ds).tolist()) == {0, 2}


def test_spaces_round_a_label_make_no_new_class():
    dls = fd.classification_dls((['a', 'b'], ['p', 'n']), valid=(['c'], [' p']))
    assert dls.classes == ['n', 'p']


def test_class_names_that_are_digits_are_not_taken_for_ids():
    table = with_class_names(['0', '10', '1'], text=['a', 'b', 'c'], label=[0, 1, 2])
    assert targets_of(fd.classification_dls(table, valid=table).valid_ds).tolist() == [0, 1, 2]


def test_only_ends_that_are_there_are_set_aside():
    data = fd.Corpus.from_seqs([[2, 7, 1], [7], []], TOK.with_ends(True, True))
    assert targets_of(fd.PairDataset(data, data)).tolist() == [[7, 1], [7, 1], [1, IGNORE]]
    x, *_ = everything(fd.LabeledDataset(data, [0] * 3))
    assert x.tolist() == [[2, 7, 1], [7, 1, 0], [1, 0, 0]]


def test_validation_files_are_never_the_training_files(tmp_path):
    lines = [f'line {i}' for i in range(20)]
    write(tmp_path, 'val', lines, lines)
    dls = fd.translation_dls(tmp_path / 'val', EXTS)
    assert [len(dl.dataset) for dl in dls.loaders] == [18, 2]


def test_tagged_tables_give_their_tags_back():
    words, tags = tagged()
    for table in (pd.DataFrame(dict(Tokens=words, ner=tags)),
                  datasets.Dataset.from_dict(dict(tokens=words, ner=tags))):
        dls = fd.tagging_dls(table, field='tokens', label='ner')
        test = dls.test_dl(table, with_labels=True).dataset
        assert test.word_tags(targets_of(test)) == tags


def test_labels_stay_with_their_texts_from_every_source(tmp_path):
    labels = [i % 11 for i in range(44)]
    frame = pd.DataFrame(dict(text=[f'is {label}' for label in labels], label=labels))
    frame.to_csv(tmp_path / 'a.csv', sep=';')
    frame.to_json(tmp_path / 'a.jsonl', orient='records', lines=True)
    for i, (text, label) in enumerate(frame.values):
        folder = tmp_path / 'set' / ('train' if i < 33 else 'test') / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f'{i}.txt').write_text(text)
    for source, options in [(frame, {}),
                            (tmp_path / 'a.csv', {}),
                            (tmp_path / 'a.jsonl', {}),
                            (tmp_path / 'set', dict(valid=tmp_path / 'set' / 'test')),
                            (list(frame.text), dict(label=labels)),
                            (TOK.encode_batch(frame.text), dict(label=labels))]:
        dls = fd.classification_dls(source, TOK, **options)
        assert list(map(int, dls.classes)) == list(range(11))
        assert len(dls.train_ds) + len(dls.valid_ds) == 44
        assert all(TOK.decode(x) == f'is {y}' for dl in dls.loaders for x, _, y in dl.dataset)


def test_a_subword_tokenizer_frames_and_limits_texts_as_its_model_expects(pretrained):
    theirs = pretrained('google-bert/bert-base-uncased')
    texts = ['Short.', 'long ' * 600]
    with pytest.warns(fd.DataWarning, match='were cut'):
        dls = fd.classification_dls(texts, theirs, label=[0, 1],
                                    valid=dict(text=texts, label=[0, 1]))
    expected = theirs(texts, truncation=True, padding=True)
    x, mask, _ = everything(dls.train_ds)
    assert x.tolist() == expected.input_ids
    assert mask.tolist() == expected.attention_mask


@pytest.mark.parametrize('kind', [pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_tagging_takes_any_arrow_type_of_string(kind):
    words, tags = tagged(10)
    columns = [pa.array([['unused'], *lists], pa.list_(kind))[1:] for lists in (words, tags)]
    from_arrow = fd.tagging_dls(pa.table(columns, ['words', 'tags']), seed=0)
    from_lists = fd.tagging_dls((words, tags), seed=0)
    assert from_arrow.classes == from_lists.classes
    assert listed(from_arrow.train) == listed(from_lists.train)


@pytest.mark.parametrize('labels, classes',
                         [([1, 2, 5], [1, 2, 5]), ([0, 4], [0, 4]), ([0, 1, 3], [0, 1, 2, 3])])
def test_stars_are_classes_and_class_ids_stay_ids(labels, classes):
    texts = [f'{label} in row {i}' for i, label in enumerate(labels * 9)]
    dls = fd.classification_dls(texts, TOK, label=labels * 9)
    assert dls.classes == classes
    assert all(TOK.decode(x).split()[0] == str(classes[y]) for x, _, y in dls.train_ds)


def test_pairs_keep_to_the_limit_of_their_model_and_pad_alike(pretrained):
    gpt2 = pretrained('openai-community/gpt2')
    frame = pd.DataFrame(dict(src=['a', 'a b', 'long ' * 1100], trg=['b', 'b c d', 'e']))
    with pytest.warns(fd.DataWarning, match='longer than 1024'):
        dls = fd.translation_dls(frame, tok=gpt2, valid=frame[:2])
    x, decoder_input, *_ = everything(dls.train_ds)
    assert len(x) == 2
    assert x[0, -1] == decoder_input[0, -1] == gpt2.eos_token_id


@pytest.mark.parametrize('valid, n_valid', [(None, 7), ('held', 5), ('m/held', 5)])
def test_parallel_files_are_found_as_they_are_named(tmp_path, monkeypatch, valid, n_valid):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / 'm'
    folder.mkdir()
    for stem, n in ('train.de-en', 30), ('valid.de-en', 7), ('held', 5):
        write(folder, stem, sentences(n), sentences(n))
    dls = fd.translation_dls('m/train.de-en', ('en', 'de'), valid=valid)
    assert [len(dl.dataset) for dl in dls.loaders] == [30, n_valid]
    assert listed(dls.test_dl(folder / 'held.en')) == listed(dls.test_dl(sentences(5)))


def test_pairs_of_bare_ids_take_raw_targets_as_ids():
    data = fd.Corpus.from_seqs([[5, 6]])
    raw = fd.PairDataset(data, data, eos_id=1).from_raw([[7]], [[8, 9]])
    assert targets_of(raw).tolist() == [[8, 9, 1]]


def predict_on_a_whole_row():
    dls = fd.classification_dls((list('abcdefghi'), [0] * 9), valid=1)
    return dls.test_dl([pd.Series(['a', 0])])


@pytest.mark.parametrize('call, message', [
    (lambda: fd.translation_dls('.', ('en', 'de'), header=1), 'header is for tables'),
    (lambda: fd.translation_dls(pd.DataFrame(), ('en', 'de')), 'pass exts=None, field='),
    (lambda: fd.classification_dls(['a'], label=[0], sentences='lines'), 'one label'),
    (lambda: fd.LabeledDataset(TOK.encode_batch(['a']), None), 'pass the classes'),
    (lambda: fd.VocabTokenizer(['a'], specials=['<mask>']), 'new vocabulary'),
    (lambda: fd.TaggingDataset(["['a', 'b']"], ["['O', 'O']"], TOK), 'saved as text'),
    (predict_on_a_whole_row, 'row of a table')])
def test_a_mistaken_call_is_told_its_mistake(call, message):
    with pytest.raises((TypeError, ValueError), match=message): call()
