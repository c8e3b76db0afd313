"Templates and seams, against each tokenizer's own call and each model's own shifting of labels"
import json
import pickle
import random
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sentencepiece import SentencePieceProcessor
from tokenizer_zoo import (
    ENGLISH,
    FAMILIES,
    OTHER_LIBRARIES,
    SCRIPTS,
    definition,
    pair,
    reference,
    sentencepiece_model,
)

from fastdata import ByteTextTokenizer, DataWarning, HFTokenizer, VocabTokenizer, pre_tokenize
from fastdata.common.strings import as_strings
from fastdata.prepare.pipeline import tokenize_source
from fastdata.sources.core import Source

SOURCE = 'the function returns a value'
TARGET = 'Straßen führen über die Brücke'
LETTERS = [*'▁', *sorted(set(SOURCE + TARGET + 'ab') - {' '})]
USUAL = ['<s>', '<pad>', '</s>', '<unk>']


def scored(tokens): return [(token, -1.0) for token in tokens]
def numbered(tokens): return {token: i for i, token in enumerate(tokens)}


def marian(folder, separate_vocabs=False):
    texts = dict(source=ENGLISH[:50_000], target=f'{TARGET}\n' * 2000 + ENGLISH[:3000])
    pieces = {}
    for side, text in texts.items():
        (folder / f'{side}.spm').write_bytes(sentencepiece_model(text, 400))
        model = SentencePieceProcessor(str(folder / f'{side}.spm'))
        pieces[side] = [
            '</s>',
            '<unk>',
            '<pad>',
            *(model.id_to_piece(i) for i in range(3, len(model))),
        ]
    if not separate_vocabs: pieces['source'] = dict.fromkeys(pieces['source'] + pieces['target'])
    for side in texts: (folder / f'{side}.json').write_text(json.dumps(numbered(pieces[side])))
    names = 'source.spm', 'target.spm', 'source.json', 'target.json'
    return transformers.MarianTokenizer(
        *(str(folder / o) for o in names), separate_vocabs=separate_vocabs
    )


def llama(_):
    model = json.loads(definition('llama2'))['model']
    return transformers.LlamaTokenizer(
        model['vocab'], list(map(tuple, model['merges'])), add_bos_token=True
    )


def from_hub(name): return lambda _: transformers.AutoTokenizer.from_pretrained(name)


MAKERS = {
    'bert': from_hub('google-bert/bert-base-uncased'),
    'roberta': from_hub('FacebookAI/roberta-base'),
    'albert': from_hub('albert/albert-base-v2'),
    'gpt2': from_hub('openai-community/gpt2'),
    't5': from_hub('google-t5/t5-small'),
    'bart': from_hub('facebook/bart-large-cnn'),
    'llama': llama,
    'byt5': lambda _: transformers.ByT5Tokenizer(),
    'xlnet': lambda _: transformers.XLNetTokenizer(scored(['<unk>', *LETTERS])),
    'pegasus': lambda _: transformers.PegasusTokenizer(
        [('<pad>', 0.0), ('</s>', 0.0), ('<unk>', 0.0), *scored(LETTERS)]
    ),
    'nllb': lambda _: transformers.NllbTokenizer(
        numbered(USUAL + LETTERS), [], src_lang='eng_Latn', tgt_lang='deu_Latn'
    ),
    'mbart': lambda _: transformers.MBartTokenizer(
        scored(USUAL + LETTERS), src_lang='en_XX', tgt_lang='de_DE'
    ),
    'mbart50': lambda _: transformers.MBart50Tokenizer(
        scored(USUAL + LETTERS), src_lang='en_XX', tgt_lang='de_DE'
    ),
    'marian': marian,
    'marian with two vocabularies': lambda folder: marian(folder, True),
}


@pytest.fixture(scope='module')
def both(tmp_path_factory):
    "A transformers tokenizer, and ours after a round through a pickle"
    @cache
    def make(name):
        theirs = MAKERS[name](tmp_path_factory.mktemp('tokenizer'))
        return theirs, pickle.loads(pickle.dumps(HFTokenizer(theirs)))
    return make


def ids_of(tok, text): return tok.encode_batch([text])[0].tolist()


@pytest.mark.parametrize('name', MAKERS)
def test_a_text_is_framed_as_by_its_tokenizer(both, name):
    theirs, ours = both(name)
    assert ids_of(ours.framed(), SOURCE) == theirs(SOURCE).input_ids


@pytest.mark.parametrize('name', MAKERS)
def test_a_pair_is_framed_as_by_its_tokenizer(both, name):
    theirs, ours = both(name)
    expected = theirs(SOURCE, TARGET, return_token_type_ids=True)
    first = ids_of(ours, SOURCE)
    second = ids_of(ours, TARGET)
    assert ours.framing.pair.ids(first, second) == expected.input_ids
    takes_types = 'token_type_ids' in theirs.model_input_names
    types = expected.token_type_ids if takes_types else [0] * len(expected.input_ids)
    assert ours.framing.pair.types(len(first), len(second)) == types


@pytest.mark.parametrize('name', MAKERS)
def test_a_target_is_cut_and_framed_as_by_its_tokenizer(both, name):
    theirs, ours = both(name)
    exported = pickle.loads(pickle.dumps(ours.for_targets()))
    assert ids_of(exported, TARGET) == theirs(text_target=TARGET).input_ids


@pytest.mark.parametrize('name', ['marian', 'marian with two vocabularies', 'nllb', 'mbart'])
def test_each_side_decodes_its_own_text(both, name):
    _, ours = both(name)
    for tok, text in (ours.framed(), SOURCE), (ours.for_targets(), TARGET):
        assert tok.text(ids_of(tok, text)) == text


@pytest.mark.parametrize(
    'name, model, start',
    [
        ('bart', 'bart', '</s>'),
        ('mbart', 'mbart', 'de_DE'),
        ('mbart50', 'mbart', '</s>'),
        ('nllb', 'm2m_100', '</s>'),
        ('marian', 'marian', '<pad>'),
        ('t5', 't5', '<pad>'),
        ('pegasus', 'pegasus', '<pad>'),
    ],
)
def test_the_decoder_starts_as_its_model_shifts_labels(both, name, model, start):
    "`start` is the token that the published configurations name"
    theirs, ours = both(name)
    labels = ids_of(ours.for_targets(), TARGET)
    config = transformers.AutoConfig.for_model(
        model,
        pad_token_id=theirs.pad_token_id,
        decoder_start_token_id=theirs.convert_tokens_to_ids(start),
    )
    with torch.device('meta'): network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if model == 'm2m_100':  # it shifts only inside `forward`
        shift = transformers.models.m2m_100.modeling_m2m_100.shift_tokens_right
        shifted = shift(torch.tensor([labels]), config.pad_token_id, config.decoder_start_token_id)
    else: shifted = network.prepare_decoder_input_ids_from_labels(torch.tensor([labels]))
    assert [ours.framing.decoder_start_id, *labels[:-1]] == shifted[0].tolist()


def test_the_configuration_beside_a_tokenizer_names_the_decoders_start(both, tmp_path):
    both('t5')[0].save_pretrained(tmp_path)
    transformers.T5Config(decoder_start_token_id=7).save_pretrained(tmp_path)
    assert HFTokenizer(tmp_path).framing.decoder_start_id == 7


def as_released(tok):
    return HFTokenizer.from_description({key: value for key, value in tok.describe().items()
                                         if key not in ('framing', 'library')})


@pytest.mark.parametrize('name', ['bert', 'roberta', 'gpt2', 't5', 'bart', 'xlnet', 'llama'])
def test_a_released_description_gives_the_same_framing(both, name):
    _, ours = both(name)
    released = as_released(ours).framing
    assert released._replace(pair=None) == ours.framing._replace(pair=None, typed_pair=None)
    assert released.pair.ids([7], [8]) == ours.framing.pair.ids([7], [8])


def test_a_target_language_is_never_guessed(both):
    theirs = transformers.NllbTokenizer(numbered(USUAL + LETTERS), [], src_lang='eng_Latn')
    for ours in HFTokenizer(theirs), as_released(both('nllb')[1]):
        with pytest.raises(ValueError, match='tgt_lang='): ours.for_targets()
    assert theirs.tgt_lang is None


@pytest.mark.parametrize('name', ['nllb', 'mbart', 'xlnet'])
def test_a_description_in_json_keeps_the_frame(both, name):
    ours = both(name)[1].for_targets()
    restored = HFTokenizer.from_description(json.loads(json.dumps(ours.describe())))
    assert restored.describe() == ours.describe()
    assert ids_of(restored, TARGET) == ids_of(ours, TARGET)


@pytest.mark.parametrize(
    'text, before, after',
    [
        ('hi', 1, 1),
        ('<s>hi', 0, 1),
        ('hi</s>', 1, 0),
        ('<s>hi</s>\n', 0, 0),
        ('hi</s> more', 1, 1),
        ('', 1, 1),
    ],
)
@pytest.mark.parametrize('family', ['llama2', 'mistral', 'roberta'])
def test_each_end_comes_once(family, text, before, after):
    ours, true_ids = pair(family)
    expected = [ours.bos_token_id] * before + true_ids([text])[0] + [ours.eos_token_id] * after
    assert ids_of(ours.with_ends(True, True), text) == expected


def test_words_get_each_end_once_and_bytes_never_hold_one():
    words = VocabTokenizer(add_bos=True, add_eos=True).fit(['a'])
    assert ids_of(words, '<bos> a <eos>') == ids_of(words, 'a')
    assert ids_of(ByteTextTokenizer(add_bos=True, add_eos=True), '\x02\x01') == [2, 5, 4, 1]


SAFE_CUT = re.compile(
    r'(?<=\n)(?=[A-Za-z0-9\xc0-\u0fff\u4000-\U0010ffff])|(?<=[A-Za-z0-9])(?= [A-Za-z0-9])'
)


@pytest.mark.parametrize('family', [*FAMILIES, *OTHER_LIBRARIES])
def test_passages_have_the_ids_of_the_whole_text(family):
    ours, true_ids = pair(family)
    text = ENGLISH[:6000] + '\n'.join(SCRIPTS) + 'one \r\ntwo.\n\n\nthree\xa0\n4 5\n'
    passages = SAFE_CUT.split(text)
    numbers = np.arange(len(passages))
    calls = np.array_split(numbers, 7)
    pieces = [
        ours.encode_piece(as_strings(passages).take(o), o == 0, o == numbers[-1], 'passages')
        for o in calls
    ]
    assert np.concatenate([o.tokens for o in pieces]).tolist() == true_ids([text])[0]


def test_passages_cut_at_bad_places_lose_no_text():
    ours, _ = pair('gpt_oss')
    passages = ['It.\n', '/usr', '\n', '\n', '', 'x\n']
    numbers = np.arange(len(passages))
    piece = ours.encode_piece(
        as_strings(passages), numbers == 0, numbers == numbers[-1], 'passages'
    )
    assert ours.text(piece.tokens) == ''.join(passages)


def joined(tok, rows):
    opens = np.array([place == 0 for row in rows for place in range(len(row))])
    piece = tok.encode_piece(as_strings([o for row in rows for o in row]), opens, None, 'joined')
    fields = iter(np.split(piece.tokens, piece.lens.cumsum()))
    return [[next(fields).tolist() for _ in row] for row in rows]


@pytest.mark.parametrize(
    'family', ['gpt2', 'llama3', 'qwen', 'llama2', 'mistral', 'gemma', 'bert', 't5']
)
def test_a_token_belongs_to_the_field_in_which_it_ends(family):
    "The tokenizer's own offsets say where each token ends"
    ours, _ = pair(family)
    theirs = reference(family)
    draws = random.Random(0)
    plain = re.sub(r'[^a-z(). \n]', '', ENGLISH[:50_000])
    if family in ('bert', 't5'): plain = ' '.join(plain.split())
    rows = []
    for _ in range(300):
        start = draws.randrange(len(plain) - 100)
        text = plain[start:start + 60].strip()
        first, second = sorted(draws.choices(range(1, len(text) + 1), k=2))
        rows.append([text[:first], text[first:second], text[second:]])
    theirs.post_processor = None  # it would trim the offsets
    for row, fields in zip(rows, joined(ours, rows)):
        whole = theirs.encode(''.join(row))
        assert sum(fields, []) == whole.ids
        if family == 't5': continue  # its offsets give a lone ▁ the place of the next letter
        in_prompt = [i for i, (_, end) in zip(whole.ids, whole.offsets) if end <= len(row[0])]
        assert fields[0] == in_prompt


def test_a_completion_gets_no_prefix_space():
    ours = pair('llama2')[0].with_ends(True, True)
    [[prompt, completion]] = joined(ours, [['def f(', 'x):']])
    assert ours.text(prompt + completion, specials=True) == ours.text(
        ids_of(ours, 'def f(x):'), specials=True
    )


def test_two_vocabularies_from_one_tokenizer_are_reported():
    tok = VocabTokenizer()
    tok.with_ends(False, True).note_fitted(tok.fit(['a b']))
    with pytest.warns(DataWarning, match='tok=lm.tok'): tok.note_fitted(tok.fit(['b c']))


@pytest.mark.parametrize('family', ['llama2', 'mistral', 'prefix_space', 'gpt_oss', 'xlm-roberta'])
def test_a_long_file_has_the_ids_of_its_whole_text(tmp_path, family):
    ours, true_ids = pair(family)
    text = ENGLISH[:200_000]
    (tmp_path / 'a.txt').write_text(text)
    corpus = tokenize_source(Source(tmp_path / 'a.txt').cut_into('file', 'passages'), ours)
    assert len(corpus) > 10
    assert corpus.tokens.tolist() == true_ids([text])[0]


def test_several_fields_have_the_ids_of_the_joined_text():
    ours, true_ids = pair('llama2')
    rows = dict(prompt=['def f(', 'the func', ''], completion=['x):', 'tion', 'alone'])
    corpus = pre_tokenize(pd.DataFrame(rows), ours, field=('prompt', 'completion'))
    assert corpus.tokens.tolist() == sum(true_ids(['def f(x):', 'the function', 'alone']), [])
    assert ours.text(corpus[3]) == 'function'


def test_a_store_made_by_an_earlier_rule_is_not_reused(tmp_path, monkeypatch):
    ours, _ = pair('llama2')
    keys = set()
    for version in 1, 2:
        monkeypatch.setattr(HFTokenizer, 'rule_version', version)
        pre_tokenize(['a'], ours, tmp_path / 'a')
        keys.add(json.loads((tmp_path / 'a.json').read_text())['key'])
    assert len(keys) == 2
