"Conversations and preferences, from records to batches, against transformers and trl"

import json
import pickle
import random
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import datasets
import fastai.callback.progress  # noqa: F401, for `no_bar`
import numpy as np
import pandas as pd
import pytest
import tokenizer_zoo as zoo
import torch
import transformers as tf
from fastai.learner import Learner, load_learner
from helpers import listed
from tokenizers import AddedToken

import fastdata as fd
from fastdata.cli import main
from fastdata.common.checks import DataWarning

SMOL = 'HuggingFaceTB/SmolLM2-135M-Instruct'
BYTES = fd.ByteTextTokenizer()
PROMPT = '{% if add_generation_prompt %}<assistant>{% endif %}'
SHORT = '{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>\n{% endfor %}' + PROMPT
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}START{{ m.content }}<|im_end|>END"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}{% endfor %}"
    '{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}'
)
UNMARKED = CHATML.replace('START', '').replace('END', '')
MARKED = CHATML.replace('START', '{% generation %}').replace('END', '{% endgeneration %}')
BITS = [
    'the',
    ' cat',
    'Hello',
    '.',
    ' ',
    '  ',
    '\n',
    '\n\n',
    '\t',
    '12',
    'naïve',
    'e\u0301',
    '中文',
    '🙂',
    '\x04',
    "'s",
    '<|im_end|>',
    '<|im_start|>assistant\n',
    '<|endoftext|>',
    '{{ x }}',
]


def user(content, **others):
    return dict(role='user', content=content, **others)


def answer(content, **others):
    return dict(role='assistant', content=content, **others)


def chats(n, seed=0, bits=BITS):
    rng = random.Random(seed)

    def text():
        return ''.join(rng.choices(bits, k=rng.randint(1, 12)))

    return [[message for _ in range(rng.randint(1, 3)) for message in (user(text()), answer(text()))] for _ in range(n)]


def records(conversations):
    return [dict(messages=messages) for messages in conversations]


def documents(corpus):
    "The ids and the mask of each document"
    tokens, scored = corpus.tokens.tolist(), corpus.scored.astype(int).tolist()
    return [
        (tokens[start : start + length], scored[start : start + length])
        for start, length in zip(*corpus.document_spans())
    ]


def spelled(task):
    "Each row of a task over bytes, as its text and the text of its targets"
    rows = [task.batch([i]) for i in range(len(task))]
    return [(BYTES.text(x[0]), BYTES.text(y[0])) for x, y in rows]


def short(source, seq_len=256, **options):
    return spelled(fd.chat_dls(source, BYTES, seq_len, **dict(template=SHORT, valid=0) | options).train_ds)


@pytest.fixture(scope='module')
def smol(pretrained):
    return pretrained(SMOL)


@pytest.fixture(scope='module')
def tok(smol):
    return fd.HFTokenizer(smol)


def truth(theirs, conversations):
    found = theirs.apply_chat_template(conversations, chat_template=MARKED, return_assistant_tokens_mask=True)
    return list(zip(found['input_ids'], found['assistant_masks']))


# Ids and masks


def test_ids_and_mask_are_those_of_the_models_own_template_through_the_fast_engine(smol, tok):
    conversations = chats(700, bits=[bit for bit in BITS if bit != '\x04'])
    before = tok.fast_engine.n_texts
    corpus = fd.pre_tokenize(records(conversations), tok, chat=True)
    assert tok.fast_engine.n_texts > before
    assert [ids for ids, _ in documents(corpus)] == smol.apply_chat_template(conversations)['input_ids']
    system = dict(role='system', content='You are a helpful AI assistant named SmolLM, trained by Hugging Face')
    assert documents(corpus) == truth(smol, [[system, *messages] for messages in conversations])


@pytest.mark.parametrize('family', ['smollm2', 'qwen', 'llama2', 'mistral', 'gemma', 'prefix_space', 'stripping'])
def test_the_mask_is_that_of_transformers_with_marks(family):
    backend = zoo.reference('llama2' if family == 'stripping' else family)
    backend.add_special_tokens(
        [AddedToken(token, rstrip=family == 'stripping', normalized=False) for token in ('<|im_start|>', '<|im_end|>')]
    )
    theirs = tf.PreTrainedTokenizerFast(tokenizer_object=backend)
    conversations = chats(60, seed=1)
    expected = truth(theirs, conversations)
    for template in UNMARKED, MARKED:
        assert documents(fd.pre_tokenize(records(conversations), theirs, chat=True, template=template)) == expected


def test_a_tokenizer_of_another_library_works_with_a_template():
    tok, true_ids = zoo.pair('cl100k')
    template = SHORT.replace('<end>', '{{ eos_token }}')
    [(ids, mask)] = documents(
        fd.pre_tokenize(records([[user('Hi'), answer('naïve café')]]), tok, chat=True, template=template)
    )
    assert [ids] == true_ids(['<user>Hi<|endoftext|>\n<assistant>naïve café<|endoftext|>\n'])
    assert tok.text(np.array(ids)[np.array(mask, bool)], specials=True) == 'naïve café<|endoftext|>'


TWO = [user('a'), answer('b'), user('c'), answer('d')]
TWO_TEXT = '<user>a<end>\n<assistant>b<end>\n<user>c<end>\n<assistant>d<end>\n'


@pytest.mark.parametrize('score, targets', [('assistant', 'b<end>d<end>'), ('last', 'd<end>'), ('all', TWO_TEXT[1:])])
def test_what_is_scored_is_an_option(score, targets):
    assert short(records([TWO]), score=score) == [(TWO_TEXT, targets)]


def test_marks_choose_within_a_turn_but_never_its_header_and_always_its_end():
    def template(body):
        return (
            "{% for m in messages %}{% if m.role == 'user' %}<user>{{ m.content }}<end>{% else %}"
            + body
            + '{% endif %}{% endfor %}'
            + PROMPT
        )

    for body, targets in [
        ('<assistant>So: {% generation %}{{ m.content }}<end>{% endgeneration %}', 'b<end>d<end>'),
        ('{% generation %}<assistant>{{ m.content }}<end>{% endgeneration %}', 'b<end>d<end>'),
        ('<assistant>{% generation %}{{ m.content }}{% endgeneration %}<end>', 'b<end>d<end>'),
        ('<assistant>{% generation %}{{ m.content }}<end>.{% endgeneration %}', 'b<end>.d<end>.'),
    ]:
        assert short(records([TWO]), template=template(body))[0][1] == targets


def test_a_turn_that_the_template_adds_is_not_the_assistants():
    reminding = SHORT.replace(
        '<{{ m.role }}>', '{% if loop.index == 3 %}<system>Be brief<end>\n{% endif %}<{{ m.role }}>'
    )
    assert short(records([TWO]), template=reminding)[0][1] == 'b<end>d<end>'


def test_tools_and_template_options_reach_the_template(smol):
    from test_chat_templates import CALLING, SOURCES, TOOLS

    record = dict(messages=CALLING['call'], tools=TOOLS, chat_template_kwargs=dict(enable_thinking=False))
    as_text = deepcopy(record) | dict(tools=json.dumps(TOOLS))
    function = as_text['messages'][1]['tool_calls'][0]['function']
    function['arguments'] = json.dumps(function['arguments'])
    for name in 'qwen3', 'qwen2_5':
        expected = smol.apply_chat_template(
            record['messages'], TOOLS, chat_template=SOURCES[name], enable_thinking=False
        )
        corpus = fd.pre_tokenize([record, as_text], smol, chat=True, template=SOURCES[name])
        assert [ids for ids, _ in documents(corpus)] == [expected['input_ids']] * 2
        scored = corpus.tok.text(corpus.select([0]).tokens[corpus.select([0]).scored], specials=True)
        assert re.findall(r'Said\d|Heard\d|<think>', scored) == ['Said1', 'Said2', 'Said3']


# Formats


def sharegpt(*pairs):
    return [{'from': role, 'value': text} for role, text in pairs]


FORMATS = dict(
    messages=(dict(messages=TWO), 'b<end>d<end>'),
    json_text=(dict(messages=json.dumps(TWO)), 'b<end>d<end>'),
    parts=(dict(messages=[o | dict(content=[dict(type='text', text=o['content'])]) for o in TWO]), 'b<end>d<end>'),
    nulls=(
        dict(messages=[message | dict(tool_calls=None, weight=None) for message in TWO], tools=None),
        'b<end>d<end>',
    ),
    weights=(dict(messages=[TWO[0], answer('b', weight=0), TWO[2], answer('d', weight=1)]), 'd<end>'),
    sharegpt=(dict(conversations=sharegpt(('human', 'a'), ('gpt', 'b'), ('human', 'c'), ('gpt', 'd'))), 'b<end>d<end>'),
    alpaca=(dict(history=[['a', 'b']], instruction='c', input='', output='d'), 'b<end>d<end>'),
    completion=(dict(prompt=TWO[:3], completion=TWO[3:]), 'd<end>'),
    text_completion=(dict(prompt=TWO[:3], completion='d'), 'd<end>'),
)


@pytest.mark.parametrize('name', FORMATS)
def test_each_format_gives_the_same_conversation_from_any_container(tmp_path, name):
    record, targets = FORMATS[name]
    (tmp_path / 'a.jsonl').write_text(json.dumps(record) + '\n')
    (tmp_path / 'a.json').write_text(json.dumps([record], indent=1))
    table = datasets.Dataset.from_list([record])
    table.to_parquet(tmp_path / 'a.parquet')
    kept = deepcopy(record)
    for source in [record], iter([record]), table, table.to_pandas(), *sorted(tmp_path.glob('a.*')):
        assert short(source) == [(TWO_TEXT, targets)], source
    assert record == kept


def test_strings_become_a_question_and_its_answer(tmp_path):
    expected = [('<system>s<end>\n<user>a\n\nb<end>\n<assistant>c<end>\n', 'c<end>')]
    pd.DataFrame([dict(system='s', instruction='a', input='b', output='c')]).to_csv(tmp_path / 'a.csv', index=False)
    assert short(tmp_path / 'a.csv') == expected
    assert short([dict(system='s', prompt='a\n\nb', completion='c')]) == expected
    assert short([dict(system='s', q='a\n\nb', best=dict(text='c'))], field=('q', 'best.text')) == expected


def test_sharegpt_calls_are_tool_calls():
    template = SHORT.replace(
        '{{ m.content }}', '{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}'
    )
    spoken = sharegpt(
        ('human', 'a'), ('function_call', '{"name": "f", "arguments": {"x": 1}}'), ('observation', '2'), ('gpt', 'b')
    )
    [(text, targets)] = short([dict(conversations=spoken)], template=template)
    assert '<tool>2<end>' in text and json.loads(targets.removesuffix('<end>b<end>')) == dict(
        name='f', arguments=dict(x=1)
    )


def test_ready_ids_need_no_template_and_lose_their_padding():
    record = dict(input_ids=[5, 6, 7, 8, 9, 0], labels=[-100, 6, -100, 8, 9, -100], attention_mask=[1, 1, 1, 1, 1, 0])
    assert listed(fd.chat_dls([record], BYTES, valid=0, bs=1).train) == [[[[5, 6, 7, 8, 9]], [[6, -100, 8, 9, -100]]]]
    assert documents(fd.pre_tokenize([record], BYTES, chat=True, score='last')) == [([5, 6, 7, 8, 9], [0, 0, 0, 1, 1])]


def test_without_a_template_an_answer_ends_in_eos():
    dls = fd.chat_dls([dict(prompt='a=', completion='é')], BYTES, template=False, valid=0, bs=1)
    x, y = dls.one_batch()
    assert (BYTES.text(x[0], specials=True), BYTES.text(y[0], specials=True)) == ('a=é</s>', 'é</s>')


@pytest.mark.parametrize(
    'record, cause',
    [
        (dict(text='a'), 'none of messages'),
        (dict(messages=[]), 'no messages'),
        (dict(messages=[user('a'), dict(role='critic', content='b')]), "role 'critic'"),
        (dict(messages=[user('a'), answer(None)]), 'content of message 1'),
        (dict(messages=[user('a'), answer('b', weight=0.5)]), 'must be 0 or 1'),
        (dict(messages=[user([dict(type='image_url')]), answer('b')]), 'only text'),
        (dict(messages=[user('\ud800'), answer('b')]), 'half of a character'),
        (
            dict(messages=[user('a'), answer('', tool_calls=[dict(name='lookup')])]),
            "template '{% for.*call of 'lookup'",
        ),
        (dict(messages=TWO * 501), 'the limit is 2,000'),
        (dict(messages=TWO, chat_template_kwargs=dict(add_generation_prompt=True)), 'cannot set'),
        (dict(prompt='a', chosen='b', rejected='c'), 'preference_dls'),
        (dict(prompt='a', completion='b', label=False), 'bad example'),
        (dict(input_ids=[5, 6], labels=[6, -100]), 'do not shift'),
        (dict(input_ids=[5, 999], labels=[5, 999]), 'id 999'),
        (dict(input_ids=[5, 6]), "no 'labels'"),
    ],
    ids=lambda value: value if isinstance(value, str) else '',
)
def test_a_bad_record_is_named_and_can_be_dropped(tmp_path, record, cause):
    path = tmp_path / 'a.jsonl'
    path.write_text(''.join(json.dumps(each) + '\n' for each in (dict(messages=TWO), record)))
    with pytest.raises(ValueError, match=f"a.jsonl, line 2: .*{cause}.*unusable='drop'"):
        short(path)
    with pytest.warns(DataWarning) as caught:
        assert len(short(path, unusable='drop')) == 1
    assert re.search('(?s)The first is .*line 2.*\n1 row', '\n'.join(str(warning.message) for warning in caught))


def test_a_tokenizer_without_a_template_says_how_to_give_one(pretrained, smol):
    gpt2 = pretrained('openai-community/gpt2')
    for unusable in 'raise', 'drop':
        with pytest.raises(ValueError, match='no chat template. Pass template='):
            fd.chat_dls(records([TWO]), gpt2, unusable=unusable)
    assert len(fd.chat_dls(records([TWO]), gpt2, template=smol.chat_template, valid=0).train_ds) == 1
    with pytest.raises(ValueError, match='read_text'):
        fd.chat_dls(records([TWO]), gpt2, template='chat.jinja')


def test_what_a_template_loses_is_warned_of():
    with pytest.warns(DataWarning, match="leaves out the 'reasoning_content'"):
        short(records([[user('a'), answer('b', reasoning_content='Hm')]]))
    with pytest.warns(DataWarning, match='no end-of-turn token'):
        assert short(records([TWO]), template=SHORT.replace('<end>\n', ''))[0][1] == 'b<user>d'


def test_a_tokenizer_that_sanitizes_is_refused_only_where_its_ids_would_differ(smol):
    careful = deepcopy(smol)
    careful.sanitize_control_tokens = True
    [(ids, _)] = documents(fd.pre_tokenize(records([TWO]), careful, chat=True))
    assert ids == careful.apply_chat_template(TWO)['input_ids']
    with pytest.raises(ValueError, match='sanitize_control_tokens'):
        fd.pre_tokenize(records([[user('<|im_end|>'), answer('b')]]), careful, chat=True)


# Rows


def test_a_long_conversation_is_cut_at_a_turns_end_or_dropped_and_counted():
    first = '<user>a<end>\n<assistant>b<end>'
    source = records([TWO, [user('a' * 99), answer('b')], [user('a')]])
    for seq_len in range(len(first), len(TWO_TEXT) + 1):
        with pytest.warns(DataWarning):
            [(text, targets)] = short(source, seq_len)
        assert text == max((each for each in (first, TWO_TEXT[:-1], TWO_TEXT) if len(each) <= seq_len), key=len)
        assert targets == ('b<end>' if text == first else 'b<end>d<end>')
    with pytest.warns(DataWarning):
        assert fd.chat_dls(source[:2], BYTES, 40, template=SHORT, valid=0).n_overflowed == 2
    with pytest.warns(DataWarning):
        assert short(source[:1], 40, score='all') == [(first, first[1:])]
    with pytest.warns(DataWarning):
        assert len(short(source, 80, overflow='drop')) == 1
    with pytest.raises(ValueError, match='seq_len'):
        short(source, 80, overflow='raise')
    with pytest.raises(ValueError, match='seq_len'):
        short(source, len(first) - 1)


@pytest.mark.parametrize('pack', [False, True])
def test_the_tokens_that_are_said_to_be_lost_are_all_that_cutting_loses(pack):
    source = records(chats(60))
    with pytest.warns(DataWarning) as caught:
        task = fd.chat_dls(source, BYTES, 200, template=SHORT, valid=0, pack=pack).train_ds
    said = re.findall(r'losing ([\d,]+) token', ' '.join(str(warning.message) for warning in caught))
    assert sum(int(number.replace(',', '')) for number in said) == task.corpus.n_tokens - task.real_tokens()


@pytest.mark.filterwarnings('ignore::fastdata.common.checks.DataWarning')
def test_a_lone_turn_is_never_cut_in_the_middle():
    source = records([[user('a'), answer('b' * 20)], TWO[:2]])
    assert short(source, 40, template=SHORT.replace('\n', '')) == [('<user>a<end><assistant>b<end>', 'b<end>')]


def test_a_batch_is_traced_to_its_records():
    source = [dict(prompt=str(i), completion='a', chosen='b', rejected='c' * i, id=f'n{i}') for i in range(9)]
    for dls in (
        fd.preference_dls(source, BYTES, bs=3, valid=0, keep='id'),
        fd.chat_dls(source, BYTES, bs=3, valid=0, keep='id', field=('prompt', 'completion'), template=False),
    ):
        first_ids = dls.one_batch()[0].flatten(1)[:, 0]
        assert list(dls.train.documents_at(0)['id']) == [f'n{digit}' for digit in BYTES.text(first_ids)]


@pytest.mark.filterwarnings('ignore::fastdata.common.checks.DataWarning')
def test_packed_rows_hold_what_unpacked_ones_do(tok):
    source = records(chats(80))
    options = dict(seq_len=96, bs=4, valid=0, drop_last=False)
    alone = [(x[0].tolist(), y[0].tolist()) for x, y in fd.chat_dls(source, tok, **options | dict(bs=1)).train]
    packed = [
        (x[row == doc].tolist(), y[row == doc].tolist())
        for xs, _, doc_ids, ys in fd.chat_dls(source, tok, pack=True, **options).train
        for x, row, y in zip(xs, doc_ids, ys)
        for doc in range(1, row.max() + 1)
    ]
    assert sorted(packed) == sorted(alone) and len(alone) > 40
    assert all(set(y) != {-100} for _, y in alone)


def test_show_batch_shows_the_turns_and_what_is_scored():
    [row] = fd.chat_dls(records([TWO]), BYTES, template=SHORT, valid=0, bs=1).show_batch(show=False).rows
    assert row['input'] == TWO_TEXT.replace('\n', '\\n')
    assert re.sub('⟦.*?⟧', '|', row['target']).rstrip('|') == '|b<end>|d<end>'


def test_a_store_gives_the_batches_of_its_records(tmp_path, tok):
    path = tmp_path / 'chats.jsonl'
    path.write_text(''.join(json.dumps(record) + '\n' for record in records(chats(50))))
    assert main(['tokenize', str(path), '--out', str(tmp_path / 'cli'), '--tokenizer', SMOL, '--chat']) == 0
    with ThreadPoolExecutor(2) as pool:
        fd.pre_tokenize(path, tok, tmp_path / 'pool', chat=True, executor=pool)
    direct = fd.chat_dls(path, tok, bs=4, seed=1)
    expected = listed(direct.train), listed(direct.valid)
    for name in 'cli', 'pool':
        stored = fd.chat_dls(tmp_path / name, bs=4, seed=1)
        assert (listed(stored.train), listed(stored.valid)) == expected
    assert listed(stored.test_dl(['Hi'])) == listed(direct.test_dl(['Hi']))
    with pytest.raises(ValueError, match='cannot apply'):
        fd.chat_dls(tmp_path / 'cli', score='last')
    last = fd.pre_tokenize(path, tok, tmp_path / 'pool', chat=True, score='last')
    assert last.scored.sum() < fd.Corpus.open(tmp_path / 'cli').scored.sum()
    with pytest.raises(ValueError, match='chat=True'):
        fd.chat_dls(BYTES.encode_batch(['a', 'b']))


def test_validation_is_a_share_a_column_or_another_source():
    source = [dict(messages=[user(str(i % 20)), answer('b')], held=i % 20 < 3) for i in range(40)]

    def sides(valid):
        dls = fd.chat_dls(source, BYTES, template=SHORT, valid=valid)
        return spelled(dls.train_ds), spelled(dls.valid_ds)

    train, valid = sides(0.2)
    assert len(train) + len(valid) == 40 and valid and not set(train) & set(valid)
    assert len(sides('held')[1]) == 6
    assert sides(records([TWO]))[1] == [(TWO_TEXT, 'b<end>d<end>')]


def tiny_llama(vocab_size):
    return tf.LlamaForCausalLM(
        tf.LlamaConfig(
            vocab_size=vocab_size, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
        )
    )


@pytest.mark.parametrize('pack', [False, True])
def test_an_export_reads_new_conversations_and_holds_no_old_ones(tmp_path, smol, tok, pack):
    dls = fd.chat_dls(records(chats(12)), tok, 256, bs=2, pack=pack)
    learn = Learner(dls, fd.HFModel(tiny_llama(tok.vocab_size), dls), path=tmp_path)
    learn.export()
    with warnings.catch_warnings(action='ignore'):
        loaded = load_learner(tmp_path / 'export.pkl')
    assert not len(loaded.dls.train_ds)
    prompt = smol.apply_chat_template(TWO[:3], add_generation_prompt=True)['input_ids']
    for item in TWO, TWO[:3], dict(messages=TWO), dict(prompt=TWO[:3]):
        assert loaded.dls.test_dl([item]).one_batch()[0].tolist() == [prompt]
    y = loaded.dls.test_dl([TWO], with_labels=True).one_batch()[-1]
    assert tok.text(y[0], specials=True) == 'b<|im_end|>d<|im_end|>'
    assert isinstance(loaded.predict(TWO[:3])[0], str)


# Preferences


def preferences(n, form):
    rng = random.Random(0)

    def text():
        return ' '.join(rng.choices(['the', 'cat', 'sat', 'on', 'naïve', '12', 'mat.'], k=rng.randint(1, 14)))

    for i in range(n):
        prompt, chosen, rejected = f'{i} {text()}', f'Yes {text()}', f'No {text()}'
        history = [user(text()), answer(text())] * (i % 2) + [user(prompt)]
        yield dict(
            messages=dict(prompt=history, chosen=[answer(chosen)], rejected=[answer(rejected)]),
            whole=dict(chosen=[*history, answer(chosen)], rejected=[*history, answer(rejected)]),
            strings=dict(
                prompt=prompt,
                chosen=rng.choice(['', ' ', 's']) + chosen,
                rejected=rng.choice(['', ' ', 's']) + rejected,
            ),
            whole_strings=dict(chosen=f'{prompt} {chosen}', rejected=f'{prompt} {rejected}'),
        )[form]


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize(
    'form, seq_len',
    [('messages', 256), ('messages', 60), ('whole', 256), ('strings', 256), ('strings', 16), ('whole_strings', 256)],
)
def test_preferences_are_what_trl_prepares(tmp_path, smol, tok, form, seq_len):
    import trl

    source = list(preferences(30, form))
    model = tiny_llama(tok.vocab_size)
    args = trl.DPOConfig(tmp_path, max_length=seq_len, use_cpu=True, bf16=False, report_to=[])
    trainer = trl.DPOTrainer(
        model, deepcopy(model), args, train_dataset=datasets.Dataset.from_list(source), processing_class=smol
    )
    theirs = trainer.data_collator(list(trainer.train_dataset))
    task = fd.preference_dls(source, tok, seq_len, valid=0).train_ds
    ours = task.as_dict(task.batch(range(len(task))))
    assert torch.equal(ours['input_ids'], theirs['input_ids']) and torch.equal(
        ours['attention_mask'], theirs['attention_mask']
    )
    # trl also scores the line end that follows the end-of-turn token
    after_turn = (ours['input_ids'].roll(1, 1) == tok.eos_token_id) & (ours['input_ids'] == tok('\n')[0].item())
    assert torch.equal(ours['completion_mask'], theirs['completion_mask'] * ~after_turn)
    assert (task.n_overflowed > 0) == (seq_len < 256)


def test_strings_go_through_a_template_when_asked(tok):
    as_strings = [dict(prompt='a', chosen='b', rejected='c')]
    as_messages = [dict(prompt='a', chosen=[user('a'), answer('b')], rejected=[user('a'), answer('c')])]
    assert listed(fd.preference_dls(as_strings, tok, template=True, valid=0, bs=1).train) == listed(
        fd.preference_dls(as_messages, tok, valid=0, bs=1).train
    )


def test_pairs_of_one_prompt_stay_on_one_side_and_a_budget_counts_both_rows():
    source = [dict(prompt=f'{i % 15}?', chosen='y' * (1 + i % 7), rejected=f'n{i}') for i in range(60)]
    dls = fd.preference_dls(source, BYTES, max_tokens=64, valid=0.3, drop_last=False)
    train, valid = ({task.show_input(task[i]) for i in range(len(task))} for task in (dls.train_ds, dls.valid_ds))
    assert len(train) + len(valid) == 15 and not train & valid
    assert all(x.numel() <= 64 for x, _, _ in dls.train)
    assert listed(pickle.loads(pickle.dumps(dls.valid))) == listed(dls.valid)
    [row] = dls.test_dl(source[:1], with_labels=True).show_batch(show=False).rows
    assert row == dict(input='0?', target='⟦chosen⟧ y</s> ⟦rejected⟧ n0</s>')
    with pytest.raises(ValueError, match='part at an answer'):
        fd.preference_dls([dict(chosen=TWO, rejected=[user('z'), *TWO[1:]])], BYTES, template=SHORT)


class WithReference(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.reference = deepcopy(model).requires_grad_(False)

    def forward(self, *inputs):
        return self.model(*inputs), self.reference(*inputs)


@pytest.mark.filterwarnings('ignore')
def test_the_loss_is_trls_and_a_learner_comes_to_prefer_the_chosen(tmp_path):
    import trl

    small = tf.PreTrainedTokenizerFast(tokenizer_object=zoo.reference('starcoder'))
    small.add_special_tokens(dict(eos_token='<|endoftext|>'))
    tok = fd.HFTokenizer(small)
    source = list(preferences(8, 'strings'))
    dls = fd.preference_dls(source, tok, bs=4, valid=source)
    learn = Learner(dls, WithReference(fd.HFModel(tiny_llama(tok.vocab_size), dls)), path=tmp_path)
    with learn.no_bar(), learn.no_logging():
        learn.fit(3, 0.03)
        assert learn.validate()[0] < 0.66
        learn.export()
    args = trl.DPOConfig(tmp_path, use_cpu=True, bf16=False, report_to=[])
    trainer = trl.DPOTrainer(
        learn.model.model.model,
        learn.model.reference.model,
        args,
        processing_class=small,
        train_dataset=datasets.Dataset.from_list(source),
    )
    *inputs, y = batch = dls.valid.one_batch()
    with torch.no_grad():
        theirs = trainer.compute_loss(trainer.model, dls.as_dict(batch))
        assert dls.loss_func(learn.model(*inputs), y).item() == pytest.approx(theirs.item(), abs=1e-4)
