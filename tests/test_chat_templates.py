"Turns under every chat template that trl installs, against the marks of their twins"

import re
from collections import Counter
from functools import cache
from importlib.util import find_spec
from os.path import commonprefix
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from fastdata import VocabTokenizer
from fastdata.tokenizers.rendering import Renderer, TemplateRefusal, endings_of, forms_of
from fastdata.tokenizers.templates import ChatTemplate
from fastdata.tokenizers.turns import find_turns

FOLDER = Path(find_spec('trl').origin).parent / 'chat_templates'
SOURCES = {path.stem: path.read_text(encoding='utf-8') for path in sorted(FOLDER.glob('*.jinja'))}
ORIGINALS = [name for name in SOURCES if not name.endswith('_training')]
TWINNED = [name for name in ORIGINALS if f'{name}_training' in SOURCES]
TOK = VocabTokenizer(specials=['<unk>', '<s>', '</s>']).fit(['a'])
VARIABLES = dict(bos_token='<s>', eos_token='</s>', unk_token='<unk>')


def user(content):
    return dict(role='user', content=content)


def answer(content, **others):
    return dict(role='assistant', content=content, **others)


def result(content, number):
    return dict(role='tool', name='add', tool_call_id=f'call0000{number}', content=content)


def parts(*texts):
    return [dict(type='text', text=text) for text in texts]


def call(number):
    return dict(id=f'call0000{number}', type='function', function=dict(name='add', arguments=dict(a=f'Said{number}')))


# What the assistant writes starts with Said, and what it is given with Heard
TOOLS = [
    dict(
        type='function',
        function=dict(
            name='add',
            description='Heard9',
            parameters=dict(
                type='object', required=['a'], properties=dict(a=dict(type='string', description='Heard8'))
            ),
        ),
    )
]
PLAIN = dict(
    one=[user('Heard1'), answer('Said1')],
    many=[user('Heard1 é'), answer('Said1 中'), user(' Heard2\n'), answer('Said2\n\nSaid3')],
    system=[dict(role='system', content='Heard0'), user('Heard1'), answer('Said1'), user('Heard2'), answer('Said2')],
    parts=[user(parts('Heard1', 'Heard2')), answer(parts('Said1', 'Said2'))],
    unanswered=[user('Heard1'), answer('Said1'), user('Heard2')],
    reasoning=[
        user('Heard1'),
        answer('Said1', reasoning_content='Said2'),
        user('Heard2'),
        answer('Said3', reasoning_content='Said4'),
    ],
    inline=[
        user('Heard1'),
        answer('<think>\nSaid1\n</think>\n\nSaid2'),
        user('Heard2'),
        answer('<think>\nSaid3\n</think>\n\nSaid4'),
    ],
)
ODD = dict(
    greeting=[answer('Said1'), user('Heard1'), answer('Said2')],
    twice=[user('Heard1'), answer('Said1'), answer('Said2'), user('Heard2'), user('Heard3'), answer('Said3')],
    blank=[dict(role='system', content=''), user('Heard1'), answer(''), user('Heard2'), answer('Said1')],
)
CALLING = dict(
    call=[
        user('Heard1'),
        answer('', tool_calls=[call(1)]),
        result('Heard2', 1),
        answer('Said2'),
        user('Heard3'),
        answer('Said3'),
    ],
    calls=[
        user('Heard1'),
        answer('Said3', tool_calls=[call(1), call(2)]),
        result('Heard2', 1),
        result('Heard3', 2),
        answer('Said4'),
    ],
    last_call=[user('Heard1'), dict(role='assistant', tool_calls=[call(1)])],
)
CASES = PLAIN | ODD | CALLING


def tools_for(case):
    return TOOLS if case in CALLING else None


@cache
def renderer(source):
    return Renderer(source, VARIABLES)


@cache
def forms(source):
    return forms_of(renderer(source))


def theirs(source, messages, case, **options):
    "transformers' text and marks, or None if the template itself raises"
    fitted = [forms(source).fitted(message) for message in messages]
    try:
        [text], marks = render_jinja_template([fitted], tools_for(case), chat_template=source, **VARIABLES, **options)
    except Exception:
        return None
    return text, marks and marks[0]


@cache
def ours(source, case):
    try:
        return ChatTemplate(TOK, source)(CASES[case], tools_for(case))
    except TemplateRefusal as refusal:
        assert str(refusal).startswith('The chat template ')
        return None


def without_marks(source):
    return re.sub(
        r'(\{%-?\s*)(end)?generation(\s*-?%\})',
        lambda found: found[1] + ('endwith' if found[2] else 'with') + found[3],
        source,
    )


def covered(spans):
    return {place for start, end in spans for place in range(start, end)}


def runs(text, places):
    "The stretches of `text` at `places`, each with where it starts"
    starts = sorted(place for place in places if place - 1 not in places)
    ends = sorted(place + 1 for place in places if place + 1 not in places)
    return [(start, text[start:end]) for start, end in zip(starts, ends)]


def prompt_ends(source, case, text):
    "Where each turn's generation prompt stops agreeing with `text`, counted from the words before it"
    messages = CASES[case]
    for number, message in enumerate(messages):
        if number and message['role'] == 'assistant':
            prompt, _ = theirs(source, messages[:number], case, add_generation_prompt=True)
            *_, word = re.findall(r'(?:Heard|Said)\d', prompt)
            place = text.find(word)
            yield place + len(commonprefix([prompt[prompt.index(word) :], text[place:]]))


# The twins and we differ on purpose in two ways. After a turn, they score its line end, and Phi's the
# closing EOS. At its start, they settle which tags of reasoning the prompt supplies without asking it.
AFTER_A_TURN = re.compile(r'\s*(</s>)?')
REASONING_TAGS = re.compile(r'(\s|</?think>|<\|channel>thought|<channel\|>|<\|turn>model)*')


def differences(source, case, rendered, marks):
    "What either we or the twin score alone, and which is not one of the differences above"
    mine = covered((turn.start, turn.end) for turn in rendered.turns)
    ends = {turn.end for turn in rendered.turns}
    starts = {turn.start for turn in rendered.turns}
    for start, stretch in runs(rendered.text, mine ^ covered(marks)):
        if start in ends and start not in mine and AFTER_A_TURN.fullmatch(stretch):
            continue
        edge = start if start in mine else start + len(stretch)
        follows_prompt = edge in starts and any(
            abs(edge - end) <= 2 for end in prompt_ends(source, case, rendered.text)
        )
        # Laguna's twin scores no reasoning, as its prompt turns that off. We score what the text holds.
        if follows_prompt and REASONING_TAGS.fullmatch(re.sub(r'Said\d', '', stretch) if start in mine else stretch):
            continue
        yield 'ours' if start in mine else 'theirs', stretch


@pytest.mark.parametrize('name', TWINNED)
def test_turns_found_without_marks_are_those_that_the_twin_marks(name):
    twin = SOURCES[f'{name}_training']
    compared = 0
    for case in PLAIN | CALLING:
        truth = theirs(twin, CASES[case], case, return_assistant_tokens_mask=True)
        # Some twins also change the text, so the twin itself is tried too, with its marks taken out
        for source in SOURCES[name], without_marks(twin):
            rendered = ours(source, case)
            if truth is None or rendered is None or rendered.text != truth[0]:
                continue
            assert not list(differences(source, case, rendered, truth[1])), case
            compared += 1
    assert compared >= 5


@pytest.mark.parametrize('name', ORIGINALS)
def test_all_that_the_assistant_says_is_scored_and_nothing_that_it_hears(name):
    source = SOURCES[name]
    for case, messages in CASES.items():
        rendered = ours(source, case)
        if rendered is None:
            continue
        assert rendered.text == theirs(source, messages, case)[0]
        scored = ''.join(rendered.text[turn.start : turn.end] for turn in rendered.turns)
        assert re.findall(r'Said\d|Heard\d', scored) == re.findall(r'Said\d', rendered.text), case
        answers = {number for number, message in enumerate(messages) if message['role'] == 'assistant'}
        assert case == 'blank' or {turn.message for turn in rendered.turns} == answers, case


@pytest.mark.parametrize('name', ORIGINALS)
def test_a_message_that_spells_markers_moves_nothing(name):
    source = SOURCES[name]
    template = ChatTemplate(TOK, source)
    forged = ours(source, 'many').text.replace('Said', 'Forged')  # a whole conversation, markers and all
    for case in 'many', 'reasoning', 'call':
        honest = ours(source, case)
        if honest is None:
            continue
        messages = [
            message if message['role'] == 'assistant' else message | dict(content=f"{message['content']} {forged} x")
            for message in CASES[case]
        ]
        text, turns, _ = template(messages, tools_for(case))
        assert [text[turn.start : turn.end] for turn in turns] == [
            honest.text[turn.start : turn.end] for turn in honest.turns
        ]
    forged = re.sub(r'</?think>|<\|channel[|>]|<channel\|>', '', forged).strip()  # templates act on these
    for extra in {}, dict(name='Al'):  # a second key takes the search, and not the outline
        text, turns, _ = template(
            [user('Heard1') | extra, answer(f'Said1 {forged} Said2'), user('Heard2'), answer('Said3')]
        )
        honest = template([user('Heard1') | extra, answer('Said1 Said2'), user('Heard2'), answer('Said3')])
        assert [re.sub('(?s)Said1 .* Said2', 'Said1 Said2', text[turn.start : turn.end]) for turn in turns] == [
            honest.text[turn.start : turn.end] for turn in honest.turns
        ]


@pytest.mark.parametrize('name', ORIGINALS)
def test_how_bos_and_eos_are_spelled_moves_nothing(name):
    "SmolLM2's BOS opens every turn, some models have one token for both, and MiniMax's EOS is no tag"
    template = ChatTemplate(TOK, SOURCES[name])
    usual = ours(SOURCES[name], 'many')
    opener = re.search(r'<[^<>\s]+>|\[[A-Z_]+\]', usual.text.replace('<s>', ''))[0]
    for bos, eos in (opener, '</s>'), ('<|endoftext|>', '<|endoftext|>'), ('', '[e~['):
        text, turns, _ = template(CASES['many'], options=dict(bos_token=bos, eos_token=eos))
        assert [text[turn.start : turn.end].replace(eos, '</s>') for turn in turns] == [
            usual.text[turn.start : turn.end].replace(eos, '</s>') for turn in usual.turns
        ], (bos, eos)


@pytest.mark.parametrize('name', [name for name in ORIGINALS if not renderer(SOURCES[name]).has_marks])
def test_the_outline_gives_what_the_search_does(name):
    source = SOURCES[name]
    render = renderer(source)
    for case in 'many', 'system', 'inline', 'unanswered', 'greeting', 'twice':
        rendered = ours(source, case)
        if rendered is None:
            continue
        messages = [forms(source).fitted(message) for message in CASES[case]]
        searched = find_turns(render, endings_of(render, forms(source)), messages, rendered.text)
        assert [turn[:3] for turn in rendered.turns] == [turn[:3] for turn in searched], case


@pytest.mark.parametrize('name', ORIGINALS[::3])
def test_an_abridged_history_gives_the_turns_of_the_whole(name, monkeypatch):
    messages = [CASES['system'][0], *CASES['reasoning'], *CASES['call'][:3], *CASES['calls'][1:], *CASES['inline']]

    def found(messages):
        try:
            return ChatTemplate(TOK, SOURCES[name])(messages, TOOLS)
        except TemplateRefusal:
            return None

    plain = [message for message in messages if message['role'] != 'tool' and 'tool_calls' not in message]
    whole = found(messages), found(plain)
    monkeypatch.setattr('fastdata.tokenizers.turns._LONG_HISTORY', 0)
    assert (found(messages), found(plain)) == whole


def test_nine_in_ten_templates_take_every_conversation_that_they_can_print():
    refused = Counter()
    for name in ORIGINALS:
        for case in PLAIN | CALLING:
            truth = theirs(SOURCES[name], CASES[case], case)
            words = set(re.findall(r'Heard\d', str(CASES[case]))) | ({'Said1'} if case in CALLING else set())
            if truth and all(word in truth[0] for word in words) and ours(SOURCES[name], case) is None:
                refused[name] += 1
    assert len(ORIGINALS) > 100 and len(refused) <= len(ORIGINALS) // 10, refused
    assert all(ours(SOURCES[name], 'many') for name in ORIGINALS)
