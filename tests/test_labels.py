"Text pairs, several labels and scores, and tracing rows to their source"
import pickle
import random

import datasets
import fsspec
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from fastai.text.all import (
    AWD_LSTM,
    F1ScoreMulti,
    Learner,
    PearsonCorrCoef,
    RandomSplitter,
    accuracy_multi,
    awd_lstm_clas_config,
    load_learner,
    rmse,
    text_classifier_learner,
)
from helpers import everything, listed, sentences, tagged
from test_framing import MAKERS

import fastdata as fd

pytestmark = pytest.mark.filterwarnings('ignore:load_learner')
ANIMALS = 'cat', 'dog'


def table(n=120):
    "Labels of every kind, which follow from the words of the two texts"
    frame = pd.DataFrame(dict(text=sentences(n), other=sentences(n, 1)))
    for name in ANIMALS: frame[name] = frame.text.str.contains(name).astype(int)
    frame['names'] = [[name for name in ANIMALS if name in text] for text in frame.text]
    frame['joined'] = frame.names.str.join(';')
    frame['label'] = np.where(frame.other.str.contains('red'), 'red', 'plain')
    frame['score'] = 2.5 * frame.cat - frame.dog
    return frame


class Counts(torch.nn.Module):
    "A linear model on which ids occur, in each text of a pair"
    def __init__(self, dls, n_outputs=None):
        super().__init__()
        self.n_ids = dls.vocab_size
        self.head = torch.nn.Linear(2 * self.n_ids, n_outputs or dls.c)

    def forward(self, x, *others):
        ids = x + others[0] * self.n_ids if len(others) == 2 else x
        occurs = torch.zeros(len(x), 2 * self.n_ids).scatter_add(1, ids, others[-1].float())
        return self.head(occurs.clamp(max=1))


def learner(dls, **options):
    learn = Learner(dls, Counts(dls), **options)
    learn.remove_cb(learn.progress)
    learn.logger = len
    return learn


def targets_in_source_order(dls):
    rows = np.concatenate([dl.source_rows for dl in dls.loaders])
    return torch.cat([everything(dl.dataset)[-1] for dl in dls.loaders])[rows.argsort()]


@pytest.mark.parametrize('name', ['bert', 'roberta', 'albert', 'xlnet', 'bart', 't5', 'gpt2'])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_pairs_are_framed_cut_and_padded_as_by_the_tokenizer(tmp_path, pretrained, name):
    theirs = pretrained('openai-community/gpt2') if name == 'gpt2' else MAKERS[name](tmp_path)
    ours = fd.HFTokenizer(theirs)
    frame = table(40)
    for seq_len in None, 11, 12:
        task = fd.classification_dls(frame, ours, field=('text', 'other'), seq_len=seq_len,
                                     valid=0).train_ds
        found = task.as_dict(everything(task))
        expected = theirs(list(frame.text), list(frame.other), truncation=bool(seq_len),
                          max_length=seq_len)
        assert set(found) == {*expected, 'labels'}
        is_real = found['attention_mask'].bool()
        assert is_real[:, -1 if name == 'xlnet' else 0].all()
        for key, rows in expected.items():
            assert [row[real].tolist() for row, real in zip(found[key], is_real)] == rows


@pytest.mark.parametrize('tok, shown', [(None, '<bos> a b <eos> c'), (fd.ByteTextTokenizer(), 'a b</s>c')])
def test_bytes_and_words_part_a_pair_with_eos(tok, shown):
    task = fd.classification_dls([('a b', 'c'), ('c', 'a')], tok, label=[0, 1], valid=0).train_ds
    x, types, mask, _ = task[0]
    assert task.show_input(task[0]) == shown
    assert task.tok.decode(x[types.bool() & mask]) == 'c'


def test_a_pair_that_is_given_twice_is_on_one_side_of_the_split():
    pairs = [('same', f'text {i % 30}') for i in range(90)]
    dls = fd.classification_dls((pairs, [0, 1] * 45), valid=0.3)
    assert len(dls.valid_ds) == 27
    assert not set(dls.train.source_rows % 30) & set(dls.valid.source_rows % 30)


@pytest.mark.parametrize('saved_as', [None, 'csv', 'parquet', 'jsonl'])
@pytest.mark.parametrize('options', [dict(label=ANIMALS), dict(label=list(ANIMALS)), dict(label='names'),
                                     dict(label='joined', label_delim=';')], ids=str)
def test_several_labels_are_read_alike_from_every_form(tmp_path, saved_as, options):
    source = frame = table()
    if saved_as: source = tmp_path / f'a.{saved_as}'
    if saved_as == 'csv': frame.to_csv(source)
    if saved_as == 'parquet': frame.to_parquet(source)
    if saved_as == 'jsonl': frame.to_json(source, orient='records', lines=True)
    dls = fd.classification_dls(source, **options)
    expected = frame[list(ANIMALS)].values.tolist()
    assert dls.classes == list(ANIMALS)
    assert targets_in_source_order(dls).tolist() == expected
    assert everything(dls.test_dl(source, with_labels=True).dataset)[-1].tolist() == expected


def test_several_labels_may_be_given_beside_the_texts():
    frame = table()
    flags = frame[list(ANIMALS)]
    for labels in flags, flags.values, torch.tensor(flags.values), list(frame.names):
        dls = fd.classification_dls(list(frame.text), label=labels)
        assert targets_in_source_order(dls).tolist() == flags.values.tolist()


def test_lists_of_class_ids_keep_the_names_of_their_data_set():
    features = datasets.Features(text=datasets.Value('string'),
                                 label=datasets.List(datasets.ClassLabel(names=['z', 'y', 'x'])))
    data = datasets.Dataset.from_dict(dict(text=['a', 'b'], label=[[0, 1], [1, 0]]), features)
    dls = fd.classification_dls(data, valid=0)
    assert dls.classes == ['z', 'y', 'x']
    assert everything(dls.train_ds)[-1].tolist() == [[1, 1, 0]] * 2


def test_fasttext_lines_may_have_several_labels(tmp_path):
    (tmp_path / 'a.txt').write_text('__label__a __label__b one\n\n__label__b\xa0two words\n')
    task = fd.classification_dls(tmp_path / 'a.txt', label_delim='|', valid=0).train_ds
    assert [task.decode(row)[::2] for row in task] == [('<bos> one', 'a; b'), ('<bos> two words', 'b')]
    assert task.source_rows.tolist() == [0, 2]


def test_a_score_of_minus_100_counts():
    task = fd.classification_dls((['a', 'b'], [-100, 0]), regression=True, valid=0).train_ds
    assert task.loss_func(torch.zeros(2, 1), everything(task)[-1]).item() == pytest.approx(5000)


KINDS = {
    'pair': (dict(field=('text', 'other')), ('a dog', 'the red mat'), 'red'),
    'several': (dict(label='joined', label_delim=';'), 'the dog , a cat', ['cat', 'dog']),
    'score': (dict(label='score', regression=True), 'a big cat', pytest.approx(2.5, abs=0.3)),
    'scores': (dict(label=('score', 'dog'), regression=True), 'a dog', pytest.approx([-1, 1], abs=0.3)),
    'scored pair': (dict(field=('text', 'other'), label='score', regression=True),
                    dict(text='a cat', other='the sky'), pytest.approx(2.5, abs=0.5))}


@pytest.mark.parametrize('kind', KINDS)
def test_each_kind_is_learnt_shown_predicted_and_exported(tmp_path, capsys, kind):
    options, item, answer = KINDS[kind]
    frame = table(400)
    dls = fd.classification_dls(frame, seed=0, **options)
    learn = learner(dls, path=tmp_path)
    learn.fit_one_cycle(12, 0.2, wd=0)
    assert learn.predict(item)[0] == answer
    dls.show_batch()
    learn.show_results()
    assert 'prediction:' in capsys.readouterr().out
    learn.export()
    loaded = load_learner(tmp_path / 'export.pkl')
    assert loaded.predict(item)[0] == learn.predict(item)[0]
    held_out = frame.iloc[dls.valid.source_rows]
    test = loaded.dls.test_dl(held_out, with_labels=True)
    assert loaded.validate(dl=test)[0] == pytest.approx(learn.validate()[0], rel=1e-4)
    assert listed(pickle.loads(pickle.dumps(dls)).valid) == listed(dls.valid)


@pytest.mark.parametrize('kind', KINDS)
def test_a_transformers_model_gives_our_loss_from_as_dict(kind):
    dls = fd.classification_dls(table(), fd.ByteTextTokenizer(), **KINDS[kind][0])
    config = transformers.BertConfig(
        vocab_size=259, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8,
        num_labels=dls.c, problem_type='regression' if kind == 'scores' else None)
    model = transformers.BertForSequenceClassification(config).eval()
    batch = dls.one_batch()
    out = model(**dls.as_dict(batch))
    assert dls.loss_func(out.logits, batch[-1]).item() == pytest.approx(out.loss.item())


@pytest.mark.parametrize('kind', KINDS)
def test_fastais_text_classifier_takes_each_kind(kind):
    options, item, _ = KINDS[kind]
    dls = fd.classification_dls(table(40), **options)
    config = awd_lstm_clas_config | dict(emb_sz=8, n_hid=8, n_layers=1)
    learn = text_classifier_learner(dls, AWD_LSTM, 4, config, pretrained=False)
    with learn.no_bar(), learn.no_logging():
        learn.fit(1)
        assert learn.predict(item)[2].shape == (dls.c,)


@pytest.mark.parametrize('kind', KINDS)
def test_a_head_of_the_wrong_size_is_refused_with_both_numbers(kind):
    dls = fd.classification_dls(table(), **KINDS[kind][0])
    with pytest.raises(ValueError, match=f'has 5 outputs, and the data has {dls.c} '):
        Learner(dls, Counts(dls, 5)).fit(1)


def test_fastais_metrics_take_scores_and_several_labels():
    from scipy.stats import pearsonr
    from sklearn.metrics import f1_score
    learn = learner(fd.classification_dls(table(), label='score', regression=True, valid=0.5, bs=7),
                    metrics=[rmse, PearsonCorrCoef()])
    _, y, guess = learn.get_preds(with_decoded=True)
    squared = (guess - y).square().mean().item()
    assert list(learn.validate()) == pytest.approx([squared, squared**0.5, pearsonr(guess, y)[0]], rel=1e-4)
    learn = learner(fd.classification_dls(table(), label=ANIMALS, valid=0.5, bs=7),
                    metrics=[accuracy_multi, F1ScoreMulti()])
    _, y, guess = learn.get_preds(with_decoded=True)
    expected = [(guess == y).float().mean().item(), f1_score(y, guess, average='macro')]
    assert list(learn.validate()[1:]) == pytest.approx(expected)


@pytest.mark.parametrize('options, message', [
    (dict(label='score'), 'regression=True'),
    (dict(label='joined'), 'Row .* has no label'),
    (dict(label=('cat', 'score')), 'regression=True'),
    (dict(label=('cat', 'bird')), "no column 'bird'"),
    (dict(regression=True), 'must be numbers'),
    (dict(label='score', regression=True, label_delim=';'), 'Scores have no classes'),
    (dict(label='joined', label_delim=';', classes=['cat']), "'dog' is not among"),
    (dict(field=('text', 'other', 'label')), 'one column or a pair')])
def test_labels_that_do_not_go_with_the_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message): fd.classification_dls(table(), **options)


@pytest.mark.parametrize('cell', ['', 'n/a', 'NaN', '#DIV/0!'])
@pytest.mark.parametrize('options', [dict(label=('a', 'b')), dict(label='a', regression=True)], ids=str)
def test_a_bad_cell_among_flags_or_scores_is_named(tmp_path, cell, options):
    (tmp_path / 'rows.csv').write_text(f'text,a,b\nx,1,0\ny,{cell},0\nz,0,1\n')
    with pytest.raises(ValueError, match='(?i)row 1'):
        fd.classification_dls(tmp_path / 'rows.csv', valid=0, **options)


def test_columns_of_yes_and_no_are_flags():
    columns = dict(text=['x', 'y'], a=['Yes', 'no'], b=['no', 'yes'])
    dls = fd.classification_dls(columns, label=('a', 'b'), valid=0)
    assert dls.classes == ['a', 'b']
    assert everything(dls.train_ds)[-1].tolist() == [[1, 0], [0, 1]]


def test_a_model_of_pairs_refuses_one_text():
    dls = fd.classification_dls(table(), field=('text', 'other'))
    with pytest.raises(TypeError, match='reads pairs'): dls.test_dl(['ab'])


@pytest.mark.parametrize('valid', [None, 0.5, [3, 17, 28], RandomSplitter(seed=1), 'held'])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_each_row_is_traced_to_its_source_past_splits_and_drops(valid):
    rng = random.Random(0)
    texts = [f'{i} ' + 'x' * rng.choice([1, 1, 1, 30] if i % 7 != 3 else [1]) for i in range(60)]
    frame = pd.DataFrame(dict(text=texts, label=[0, 1] * 30, held=[i % 4 == 0 for i in range(60)],
                              other=['' if i % 5 == 1 else 'y' for i in range(60)]))
    frame['words'] = frame['tags'] = [[str(i)] * (1 + i % 9) for i in range(60)]
    options = dict(tok=fd.ByteTextTokenizer(), valid=valid, seq_len=12, bs=4)
    for dls in (fd.classification_dls(frame, overflow='drop', **options),
                fd.classification_dls(frame, field=('text', 'other'), overflow='drop', **options),
                fd.translation_dls(frame, field=('text', 'other'), **options),
                fd.tagging_dls(frame, **options)):
        for dl in dls.loaders:
            def numbers(x, dl=dl): return [int(dl.tok.decode(row).split()[0]) for row in x]
            assert numbers(everything(dl.dataset)[0]) == dl.source_rows.tolist()
            assert numbers(dl.one_batch()[0]) == dl.documents_at(0).document.tolist()


def test_a_text_in_a_folder_of_classes_is_traced_to_its_file(tmp_path):
    for i in range(12):
        (tmp_path / f'c{i % 2}').mkdir(exist_ok=True)
        (tmp_path / f'c{i % 2}' / f'{i}.txt').write_text(str(i))
    items = fd.classification_dls(tmp_path, fd.ByteTextTokenizer(), valid=0.5).valid.items[:]
    assert [open(file).read() for file in items.file] == items.input.tolist()


def test_what_is_cut_or_dropped_is_reported_once_for_all_splits():
    texts = [f'{i:02}' + 'x' * 8 for i in range(20)]
    with pytest.warns(fd.DataWarning) as caught:
        fd.classification_dls(texts, fd.ByteTextTokenizer(), label=[0, 1] * 10, seq_len=8)
        fd.translation_dls((texts + list('abcdefgh'), ['y'] * 28), tok=fd.ByteTextTokenizer(),
                           seq_len=8, valid=[0, 27])
    assert [str(warning.message) for warning in caught] == [
        '20 texts longer than 8 tokens were cut, losing 40 tokens',
        '20 pairs longer than 8 tokens were dropped']


def test_a_taggers_vocab_has_its_tokens_and_its_tags():
    dls = fd.tagging_dls(tagged())
    assert list(dls.vocab) == [dls.tok.itos, ['LONG', 'SHORT']]


def test_a_dataset_over_a_split_corpus_has_its_first_numbers_and_kept_columns():
    frame = pd.DataFrame(dict(text=sentences(20), id=[f'id{i}' for i in range(20)]))
    part = fd.pre_tokenize(frame, fd.ByteTextTokenizer(), keep=['id']).select([7, 3, 12])
    dl = fd.BatchDL(fd.LabeledDataset(part, [0, 1, 0]))
    assert dl.source_rows.tolist() == [7, 3, 12]
    assert dl.documents_at(0).id.tolist() == ['id7', 'id3', 'id12']


@pytest.mark.parametrize('tok', [None, fd.ByteTextTokenizer()])
@pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
def test_text_that_waits_in_a_file_gives_the_same_batches(tmp_path, monkeypatch, tok):
    frame = table(300)
    frame.loc[::7, 'other'] = ' '
    for i in range(3): frame[i::3].to_csv(tmp_path / f'{i}.csv')
    for name in 'text', 'other': (tmp_path / f'all.{name}').write_text('\n'.join(frame[name]))
    tables = tmp_path / '*.csv'

    def batches():
        options = dict(tok=tok, seed=0)
        made = [fd.classification_dls(tables, **options),
                fd.classification_dls(tables, field=('text', 'other'), label=ANIMALS, **options),
                fd.translation_dls(tables, field=('text', 'other'), max_pairs=250, shared=True, **options),
                fd.translation_dls(tmp_path / 'all', ('text', 'other'), valid=range(9), **options)]
        return [(listed(dl), dl.source_rows.tolist()) for dls in made for dl in dls.loaders]

    in_memory = batches()
    monkeypatch.setattr('fastdata.sources.columns.LARGE', 100)
    assert batches() == in_memory


def test_parallel_files_and_files_of_labels_are_found_by_url():
    files = {'train.en': 'a\nb\n', 'train.de': 'x\ny\n\n', 'val.en': 'c\n', 'val.de': 'z\n',
             'tweets/train_text.txt': 'a\nb\n', 'tweets/train_labels.txt': 'p\nn\n\n'}
    memory = fsspec.filesystem('memory')
    memory.pipe({f'/labels-test/{name}': text.encode() for name, text in files.items()})
    dls = fd.translation_dls('memory://labels-test/train', ('en', 'de'))
    assert [len(dl.dataset) for dl in dls.loaders] == [2, 1]
    assert fd.classification_dls('memory://labels-test/tweets', valid=0).classes == ['n', 'p']
    memory.rm('/labels-test', recursive=True)


@pytest.mark.parametrize('labels, options, names', [
    (['good', 'bad'], {}, ['bad', 'good']),
    (['a;b', 'b'], dict(label_delim=';'), ['a', 'b']),
    ([0.5, 3.0], dict(regression=True), ['LABEL_0'])])
def test_a_saved_model_predicts_in_a_pipeline_as_it_did_here(tmp_path, pretrained, labels, options, names):
    tok = pretrained('google-bert/bert-base-uncased')
    dls = fd.classification_dls((['fine', 'dull'], labels), tok, valid=0, device='cpu', **options)
    model = transformers.BertForSequenceClassification(transformers.BertConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, num_labels=dls.c))
    logits = fd.HFModel(model, dls).eval()(*dls.test_dl(['fine']).one_batch())
    model.save_pretrained(tmp_path)
    found = transformers.pipeline('text-classification', str(tmp_path), tokenizer=tok, device='cpu')('fine', top_k=None)
    expected = dict(zip(names, dls.loss_func.activation(logits)[0].tolist()))
    assert {each['label']: each['score'] for each in found} == pytest.approx(expected, abs=1e-5)
