"Pretrained models judge our batches, on the English text in $TEXT or else on Python's help texts"
import os
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers as tf
from fastai.text.all import Learner

import fastdata as fd

pytestmark = pytest.mark.models
ROWS, WIDTH = 256, 128


@pytest.fixture(scope='module')
def paragraphs():
    "Lists of sentences. A text with a paragraph on each line, such as WikiText, and a wrapped one both work."
    text = Path(os.environ['TEXT']).read_text() if os.environ.get('TEXT') else '\n\n'.join(sorted(set(topics.values())))
    # WikiText's marks are so unusual that BERT takes any two texts that share them for one document
    parts = re.sub(r' @(.)@ |<unk> ', r'\1', text).split('\n\n' if '\n\n' in text else '\n')
    found = [re.split(r'(?<=\.) ', ' '.join(o.split())) for o in parts]
    return [o for o in found if len(o) > 2]


def sampled(task): return fd.BatchDL(task, ROWS, shuffle=True, seed=0).one_batch()


@torch.no_grad()
def loss(model, keywords):
    parts = [{k: v[i:i + 32] for k, v in keywords.items()} for i in range(0, len(keywords['labels']), 32)]
    counts = [(o['labels'] != -100).sum().item() for o in parts]
    return np.average([model(**o).loss.item() for o in parts], weights=counts)


def judge(name, model, ours, reference):
    late = ours | dict(labels=ours['labels'].roll(1, 1))
    figures = [loss(model, o) for o in (ours, reference, late)]
    print(f'\n{name}: loss {figures[0]:.3f} on ours, {figures[1]:.3f} on the reference, {figures[2]:.3f} shifted')
    assert figures[0] == pytest.approx(figures[1], rel=0.08) and figures[2] > 2 * figures[0]


def test_bert_scores_our_masks_as_it_does_the_collators(paragraphs, pretrained):
    theirs = pretrained(name := 'google-bert/bert-base-uncased')
    task = fd.MaskedLMDataset(fd.pre_tokenize([' '.join(o) for o in paragraphs], theirs), WIDTH)
    x, mask, y = batch = sampled(task)
    clean = [dict(input_ids=o[m]) for o, m in zip(x.where(y == -100, y), mask)]
    reference = tf.DataCollatorForLanguageModeling(theirs)(clean)
    judge('BERT', tf.BertForMaskedLM.from_pretrained(name), task.as_dict(batch), reference)


def test_berts_own_head_agrees_with_our_next_sentence_labels(paragraphs, pretrained):
    name = 'google-bert/bert-base-uncased'
    corpus = fd.pre_tokenize(['\n'.join(o) for o in paragraphs], pretrained(name), sentences='lines')
    task = fd.BertDataset(corpus, WIDTH, pairs='next')
    batch, model = sampled(task), fd.HFModel(tf.BertForPreTraining.from_pretrained(name), task)
    with torch.no_grad(): guess = torch.cat([model(*o)[1].argmax(1) for o in zip(*(t.split(32) for t in batch[:3]))])
    print(f'\nBERT agrees with {(agreement := (guess == batch[4]).float().mean()):.1%} of our next-sentence labels')
    assert agreement > (0.9 if os.environ.get('TEXT') else 0.7)  # any two help texts are about Python


def corrupted(row, sentinels, eos, rng):
    "Span corruption as the T5 paper describes it"
    def parts(total, n): return np.diff([0, *sorted(rng.sample(range(1, total), n - 1)), total])
    noise = round(len(row) * 0.15)
    x, y, spans = [], [], round(noise / 3)
    for sentinel, kept, hidden in zip(sentinels, parts(len(row) - noise, spans), parts(noise, spans)):
        x, y, row = [*x, *row[:kept], sentinel], [*y, sentinel, *row[kept:kept + hidden]], row[kept + hidden:]
    return x + [eos], y + [eos]


def test_t5_scores_our_spans_as_it_does_the_papers(paragraphs, pretrained):
    theirs, rng = pretrained(name := 'google-t5/t5-small'), random.Random(0)
    task = fd.T5Dataset(fd.pre_tokenize([' '.join(o) for o in paragraphs], theirs), WIDTH)
    rows = [o for o in fd.BatchDL(task, shuffle=True, seed=0).get_idxs() if o < len(task) - 1][:ROWS]
    sentinels = theirs.convert_tokens_to_ids([f'<extra_id_{i}>' for i in range(100)])
    x, y = zip(*(corrupted(task.corpus.tokens[i * 141:i * 141 + 141].tolist(), sentinels, 1, rng) for i in rows))
    judge('T5', tf.T5ForConditionalGeneration.from_pretrained(name), task.as_dict(task.batch(rows)),
          dict(input_ids=torch.tensor(x), labels=torch.tensor(y)))


def learner_of(model, dls):
    learn = Learner(dls, fd.HFModel(model, dls))
    learn.remove_cb(learn.progress)
    return learn


def short_sentences(paragraphs, n):
    found = [sentence for paragraph in paragraphs for sentence in paragraph if 30 < len(sentence) < 120]
    return random.Random(0).sample(found, n)


def test_distilbert_classifies_as_it_does_through_transformers_alone(paragraphs):
    name = 'distilbert/distilbert-base-uncased-finetuned-sst-2-english'
    texts = short_sentences(paragraphs, 40)
    theirs = tf.pipeline('text-classification', name, device='cpu')
    expected = theirs(texts)
    classes = list(theirs.model.config.id2label.values())
    data = texts, [answer['label'] for answer in expected]
    dls = fd.classification_dls(data, name, classes=classes, valid=0, max_tokens=256)
    learn = learner_of(theirs.model, dls)
    preds, y, decoded = learn.get_preds(dl=dls.test_dl(data, with_labels=True), with_decoded=True)
    assert set(y.tolist()) == {0, 1}
    assert decoded.tolist() == y.tolist()
    assert preds.max(1).values.tolist() == pytest.approx([answer['score'] for answer in expected], abs=1e-4)
    assert learn.predict(texts[0])[0] == expected[0]['label']


def test_a_cross_encoder_scores_pairs_as_it_does_through_transformers_alone(paragraphs, pretrained):
    name = 'cross-encoder/ms-marco-MiniLM-L6-v2'
    texts = short_sentences(paragraphs, 24)
    pairs = list(zip(texts, texts[1:12] + texts[11:]))
    model = tf.AutoModelForSequenceClassification.from_pretrained(name)
    with torch.no_grad():
        expected = [model(**pretrained(name)(*pair, truncation=True, max_length=32, return_tensors='pt'))
                    .logits.item() for pair in pairs]
    with pytest.warns(fd.DataWarning, match='were cut'):
        dls = fd.classification_dls((pairs, expected), name, regression=True, seq_len=32, valid=0, bs=8)
    *_, scores = learner_of(model, dls).get_preds(0, with_decoded=True)
    assert scores.tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize('num_beams', [1, 3])
def test_t5_translates_as_it_does_through_transformers_alone(pretrained, num_beams):
    theirs = pretrained(name := 'google-t5/t5-small')
    english = ['Thank you.', 'Two young men are standing outside near many bushes.', 'The dog runs.',
               'A little girl is climbing into a wooden playhouse while her father watches.', 'No.']
    sources = [f'translate English to German: {text}' for text in english]
    model = tf.T5ForConditionalGeneration.from_pretrained(name)
    model.generation_config.num_beams = num_beams
    written = [model.generate(**theirs(source, return_tensors='pt'), max_length=64)[0] for source in sources]
    expected = theirs.batch_decode(written, skip_special_tokens=True)
    dls = fd.translation_dls((sources, expected), tok=theirs, valid=0, bs=3)
    dl = dls.test_dl(sources)
    *_, decoded = learner_of(model, dls).get_preds(dl=dl, with_decoded=True)
    assert dl.translations(decoded) == expected
    assert theirs.batch_decode(decoded, skip_special_tokens=True) == expected
