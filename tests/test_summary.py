"`dls.summary()` beside counts made from the texts, and the report of texts that are in two splits"
import pickle
import re
import tracemalloc
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import sentences, tagged

import fastdata as fd
from fastdata.dls import leaks

pytestmark = pytest.mark.filterwarnings('ignore::fastdata.DataWarning')
TRAIN = sentences(60, longest=4) + ['a text that is twice here'] * 2
VALID = ['some other words', TRAIN[3], 'and some more', TRAIN[-1], 'no more']
BYTES = fd.ByteTextTokenizer()
TEMPLATE = ('{% for turn in messages %}{{ turn.role }}: {{ turn.content }}</s>{% endfor %}'
            '{% if add_generation_prompt %}assistant: {% endif %}')


def labels(texts): return ['long' if len(text) > 9 else 'short' for text in texts]
def table(texts): return pd.DataFrame(dict(text=texts, label=labels(texts)))
def answers(texts): return [text[::-1] for text in texts]
def turn(role, text): return dict(role=role, content=text)


def tags(texts):
    words = [text.split() for text in texts]
    return words, [labels(sentence) for sentence in words]


def chats(texts): return [dict(messages=[turn('user', text), turn('assistant', text[::-1])]) for text in texts]
def preferences(texts): return [dict(prompt=text, chosen='yes', rejected='no, never') for text in texts]
def pairs(texts): return table(texts).assign(other=answers(texts))


KINDS = {
    'lm': lambda: fd.lm_dls(TRAIN, 16, 4, valid=VALID),
    'streams': lambda: fd.lm_dls(TRAIN, 16, 4, valid=VALID, layout='streams'),
    'texts': lambda: fd.lm_dls(TRAIN, 16, 4, valid=VALID, layout='texts'),
    'packed': lambda: fd.lm_dls(TRAIN, 32, 4, valid=VALID, pack=True),
    'mlm': lambda: fd.mlm_dls(TRAIN, 16, 4, valid=VALID, layout='texts'),
    'joint': lambda: fd.mlm_dls(TRAIN, 16, 4, valid=VALID, joint=True),
    'bert': lambda: fd.bert_dls(TRAIN, 32, 4, valid=VALID),
    't5': lambda: fd.t5_dls(TRAIN, 32, 4, valid=VALID),
    'classes': lambda: fd.classification_dls(table(TRAIN), BYTES, valid=table(VALID), bs=4),
    'text pairs': lambda: fd.classification_dls(pairs(TRAIN), BYTES, field=('text', 'other'), valid=pairs(VALID), bs=4),
    'tags': lambda: fd.tagging_dls(tags(TRAIN), BYTES, valid=tags(VALID), bs=4),
    'translation': lambda: fd.translation_dls((TRAIN, answers(TRAIN)), tok=BYTES, valid=(VALID, answers(VALID)), bs=4),
    'chat': lambda: fd.chat_dls(chats(TRAIN), BYTES, 256, valid=chats(VALID), bs=4, template=TEMPLATE),
    'packed chat': lambda: fd.chat_dls(chats(TRAIN), BYTES, 256, valid=chats(VALID), bs=4, template=TEMPLATE,
                                       pack=True),
    'preferences': lambda: fd.preference_dls(preferences(TRAIN), BYTES, 256, valid=preferences(VALID), bs=4),
}


@pytest.mark.parametrize('kind', KINDS)
def test_every_kind_counts_its_documents_duplicates_copies_and_padding(kind):
    with pytest.warns(fd.DataWarning, match='^2 of the 5 validation texts are in training too$'):
        dls = KINDS[kind]()
    state = dls.train.state_dict()
    summary = dls.summary()
    assert dls.train.state_dict() == state
    assert (summary['train'].documents, summary['valid'].documents) == (len(TRAIN), len(VALID))
    assert summary['train'].duplicates == len(TRAIN) - len(set(TRAIN)) > 0
    assert summary['valid'].in_training == 2
    for name, dl in zip(summary.splits, dls.loaders):
        inputs = np.concatenate([batch[0].numpy().ravel() for batch in dl])
        assert summary[name].padding == pytest.approx(np.mean(inputs == dls.pad_id))  # which no text has
        assert (summary[name].batches, summary[name].left_out, summary[name].sampled) == (len(dl), 0, {})
    assert re.search(r'^in training too +2 \(40.0%\)$', repr(summary), re.M)
    assert 'Reported: 2 of the 5' in repr(summary)
    assert len(repr(dls)) < 200 and f'train: {len(dls.train)} batches of' in repr(dls)


def test_a_task_without_texts_has_only_the_facts_of_its_batches():
    summary = fd.twin_dls(12, n_items=20, bs=8, drop_last=True).summary()
    assert (summary['train'].documents, summary['train'].left_out, summary['train'].scored) == (None, 4, 0.5)
    assert 'documents' not in repr(summary) and '<img' not in summary._repr_html_()


def test_tokens_lengths_cuts_and_classes_are_those_of_the_texts():
    dls = fd.classification_dls(table(TRAIN), BYTES, valid=table(VALID), seq_len=12)
    summary = dls.summary()
    for name, texts in dict(train=TRAIN, valid=VALID).items():
        lengths = [len(dls.tok(text)) for text in texts]
        assert summary[name].sides['text'].lengths.tolist() == lengths
        assert summary[name].sides['text'].tokens == sum(lengths)
        assert summary[name].n_overflowed == sum(length > 12 for length in lengths) > 0
        assert summary[name].classes == Counter(labels(texts))
    assert 'were cut, losing' in repr(summary)
    assert repr(pickle.loads(pickle.dumps(dls)).summary()) == repr(summary)


def test_tags_are_counted_by_word():
    words, word_tags = tagged()
    summary = fd.tagging_dls((words, word_tags), BYTES, valid=0).summary()
    assert list(summary.splits) == ['train']
    assert summary['train'].classes == Counter(sum(word_tags, []))


def test_several_labels_and_scores_are_described():
    df = pd.DataFrame(dict(text=['a', 'b', 'c', 'd'], label=['x y', 'x', 'y z', 'x'], score=[1., 2., 4., 9.]))
    summary = fd.classification_dls(df, BYTES, label_delim=' ', valid=0).summary()
    assert summary['train'].classes == dict(x=3, y=2, z=1)
    assert re.search(r'class x +3 \(75.0%\)', repr(summary))
    summary = fd.classification_dls(df, BYTES, label='score', regression=True, valid=0).summary()
    assert re.search('min / mean / max +1 / 4 / 9', repr(summary))


def test_each_side_of_a_pair_has_its_unknown_rate_and_a_test_split_is_checked():
    train = ['a b'] * 4, ['x y'] * 4
    with pytest.warns(fd.DataWarning, match='1 of the 2 test texts'):
        dls = fd.translation_dls(train, valid=(['a new'], ['x y']), test=(['a b', 'a b'], ['x y', 'y x']))
    summary = dls.summary()
    assert {name: side.unknown for name, side in summary['valid'].sides.items()} == dict(source=1 / 4, target=0)
    assert (summary['valid'].in_training, summary['test'].in_training) == (0, 1)


def test_padding_is_not_confused_with_an_eos_that_pads():
    tok = fd.VocabTokenizer(fd.Vocab(['a', '</s>'], specials=['</s>'], unk=None), add_eos=True)
    dls = fd.lm_dls(['a', 'a a a'], 8, tok=tok, layout='texts', valid=0)
    assert dls.pad_id == tok.eos_token_id
    assert dls.summary()['train'].padding == 2 / 8


def test_a_passage_in_training_is_found_in_one_long_text(tmp_path):
    text = ''.join(np.random.default_rng(0).choice(list('abcdefgh'), 1800))
    (tmp_path / 'one.txt').write_text(text + text[100:200] + 'z' * 100)
    summary = fd.lm_dls(tmp_path / 'one.txt', 32, valid=0.1, eos=False).summary()
    assert (summary['valid'].in_training, summary['valid'].shared_runs) == (0, 0.5)


def test_one_rank_describes_the_rows_of_all():
    summary = fd.classification_dls(table(TRAIN), BYTES, valid=0, bs=4, rank=1, world_size=3).summary()
    assert summary['train'].classes == Counter(labels(TRAIN))


def test_class_names_stay_text_and_many_classes_are_grouped():
    names = ['<img src=x>', '\x1b[31m$x$'] * 2 + [f'c{i}' for i in range(25)]
    summary = fd.classification_dls((sentences(29), names), BYTES, valid=0).summary()
    html = summary._repr_html_()
    assert '&lt;img src=x&gt;' in html and html.count('<img') == 1 and 'image/png' in html
    assert '\x1b' not in repr(summary) + html and r'class \x1b[31m$x$' in repr(summary)
    assert re.search(r'other classes: 7 +7 \(24.1%\)', repr(summary))


@pytest.mark.parametrize('document', [50, 4_000_000])
def test_a_large_corpus_is_sampled_in_little_memory_and_says_so(document, tmp_path):
    tok = fd.pre_tokenize(['a b c d e f g'] * 3, fd.VocabTokenizer()).tok
    ids = [tok.unk_token_id, *tok.with_ends(False, False)('a b c d e f g').tolist()]
    tokens = np.random.default_rng(0).choice(np.array(ids, np.uint8), 8_000_000)
    corpus = fd.Corpus(tokens, np.arange(0, len(tokens) + 1, document), tok=tok).save(tmp_path / 'store')
    dls = fd.lm_dls(corpus, 64, valid=0.5)
    dls.summary(sample=2**12)
    tracemalloc.start()
    summary = dls.summary(sample=2**16)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000
    side = summary['train'].sides['text']
    assert side.tokens == 4_000_000 and set(side.lengths) == {document}
    assert side.unknown == pytest.approx(1 / 8, abs=0.01)
    assert 'Sampled in train, for unknown tokens: 65,536 of 4,000,000 tokens.' in repr(summary)
    assert {'duplicates', 'in_training', 'shared_runs', 'batches'} <= set(summary['valid'].sampled)
    assert re.search('unknown tokens +~12', repr(summary)) and 'at least 0' in repr(summary)


def reports_of(make):
    with warnings.catch_warnings(record=True, action='always') as caught: make()
    return [str(warning.message) for warning in caught if 'in training too' in str(warning.message)]


def test_only_real_texts_from_another_source_are_reported():
    assert not reports_of(lambda: fd.lm_dls(TRAIN + ['', ' '], 8, valid=['', ' ', 'new words']))
    assert not reports_of(lambda: fd.lm_dls(TRAIN * 2, 8, valid=0.2))


def test_the_splits_of_a_folder_are_checked(tmp_path):
    table(TRAIN).to_csv(tmp_path / 'train.csv')
    table(VALID).to_csv(tmp_path / 'valid.csv')
    assert reports_of(lambda: fd.classification_dls(tmp_path, BYTES)) == [
        '2 of the 5 validation texts are in training too']


def test_a_report_says_when_it_cannot_be_sure(monkeypatch):
    rare, = reports_of(lambda: fd.classification_dls(table(['a a a one', 'a']), valid=table(['a a a two']),
                                                    tok=fd.VocabTokenizer(min_freq=2)))
    assert rare.endswith('only in unknown words')
    monkeypatch.setattr(leaks, 'MOST_TOKENS', 2000)
    monkeypatch.setattr(leaks, '_QUICK_SAMPLE', 1000)
    sampled, = reports_of(lambda: fd.lm_dls(['the same'] * 200, 8, valid=['the same']))
    assert sampled.endswith('only samples were compared')


def test_an_export_prints_and_has_nothing_to_summarize():
    dls = KINDS['classes']()
    empty = dls.new_empty()
    assert 'train: no data' in repr(empty)
    with pytest.raises(ValueError, match='no data'): empty.summary()
