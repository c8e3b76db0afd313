"Mutated records of chats, under a cap on memory and time: each gives rows that hold together, or a clear error"

import json
import random
import re
import resource
import signal
import sys
from pathlib import Path

import psutil
from test_chat_templates import CALLING, PLAIN, SOURCES, TOOLS
from test_fuzz import mutated

import fastdata as fd

TEMPLATES = ['smollm2', 'qwen3', 'gptoss', 'gemma4', 'llama3_1', 'mistral_nemo', 'lfm2_2_5', 'glm4moe']
CHATS = [
    dict(messages=PLAIN['reasoning'], chat_template_kwargs=dict(enable_thinking=False)),
    dict(messages=PLAIN['parts'], system='Heard0'),
    dict(messages=CALLING['calls'], tools=TOOLS),
    dict(conversations=[{'from': 'human', 'value': 'Heard1'}, {'from': 'gpt', 'value': 'Said1', 'weight': 1}]),
    dict(instruction='Heard1', input='Heard2', output='Said1', history=[['Heard3', 'Said2']]),
    dict(prompt='Heard1', completion='Said1'),
    dict(input_ids=[5, 6, 7], labels=[-100, 6, 7], attention_mask=[1, 1, 1]),
]
PAIRS = [
    dict(prompt='Heard1 ', chosen='Said1', rejected='Said2'),
    dict(chosen=PLAIN['many'], rejected=[*PLAIN['many'][:3], dict(role='assistant', content='Said5')]),
]
VALUES = [
    None,
    True,
    0,
    -1,
    0.5,
    10**30,
    float('nan'),
    '',
    ' ',
    '\ud800',
    '\0',
    'assistant',
    'tool',
    '[]',
    '{}',
    [],
    {},
    [[]],
    [{}],
    [None],
    dict(role='user'),
    '[' * 5000,
    '</think>',
    '<|im_end|>',
    'zq7anchor1x',
    'zq7filler1x',
    'x' * 20_000,
    '<' * 5000,
    json.loads('[' * 80 + ']' * 80),
]


def changed(value, rng):
    "`value` with one part of it replaced, lost or doubled"
    if not isinstance(value, dict | list) or not value or rng.random() < 0.12:
        other = rng.choice(VALUES)
        return value + other if isinstance(value, str) and isinstance(other, str) and rng.random() < 0.7 else other
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    draw = rng.random()
    if draw < 0.1:
        del value[key]
    elif draw < 0.2 and isinstance(value, list):
        value.insert(rng.randrange(len(value)), value[key])
    else:
        value[key] = changed(value[key], rng)
    return value


def check_rows(task, tok, heard_is_unscored):
    *_, y = task.batch(range(len(task)))
    for targets in y.flatten(0, -2):
        assert (targets != -100).any()
        assert not (heard_is_unscored and re.search(r'Heard\d', tok.text(targets)))


def fuzz(folder, rounds):
    tok = fd.HFTokenizer('HuggingFaceTB/SmolLM2-135M-Instruct')
    path = folder / 'chats.jsonl'
    rng = random.Random(0)
    refused = 0
    room = psutil.Process().memory_info().vms + 2**32
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for _ in range(rounds):
        is_pair = rng.random() < 0.2
        record = rng.choice(PAIRS if is_pair else CHATS)
        by_bytes = rng.random() < 0.15
        data = mutated(json.dumps(record).encode(), rng) if by_bytes else json.dumps(changed(record, rng)).encode()
        path.write_bytes(data + b'\n')
        template = rng.choice(TEMPLATES)
        print(template, data[:400], flush=True)
        signal.alarm(20)
        make = fd.preference_dls if is_pair else fd.chat_dls
        try:
            check_rows(make(path, tok, 4096, template=SOURCES[template], valid=0).train_ds, tok, not by_bytes)
        except (ValueError, TypeError) as error:
            assert type(error) in (ValueError, TypeError), repr(error)
            assert re.search(f'{path}|seq_len|score', str(error)), repr(error)
            refused += 1
    assert rounds // 10 < refused < rounds * 9 // 10


def test_a_mutated_record_never_crashes_or_scores_what_was_heard(tmp_path):
    from helpers import python

    result = python('import sys, test_chat_fuzz as f; f.fuzz(f.Path(sys.argv[1]), 400)', tmp_path, check=False)
    assert result.returncode == 0, (result.stdout.splitlines()[-1:], result.stderr[-1500:])


if __name__ == '__main__':
    fuzz(Path(sys.argv[1]), int(sys.argv[2]))
