"Conversations, beside trl's SFTTrainer"

import json
import random
from contextlib import redirect_stdout
from copy import deepcopy
from functools import partial
from io import StringIO
from itertools import islice

import datasets
import transformers as tf
import trl

import fastdata as fd
from fastdata.tokenizers.proving import checked_engine_of
from fastdata.tokenizers.references import reference_of

from .timing import medians, once, row

NAME = 'HuggingFaceTB/SmolLM2-135M-Instruct'
SEQ_LEN = 1024
N_TRAINED = 64  # conversations
QUIET = dict(use_cpu=True, bf16=False, report_to=[], save_strategy='no', disable_tqdm=True)


def conversations(text):
    "One to four exchanges: a paragraph asks, and one to four paragraphs answer"
    rng = random.Random(0)
    paragraphs = iter(o for o in text.raw.decode().split('\n\n') if o.strip() and len(o) < 1024)
    while True:
        messages = []
        for _ in range(rng.randint(1, 4)):
            question, *answer = (next(paragraphs, None) for _ in range(rng.randint(2, 5)))
            if answer[-1] is None:
                return
            messages += [dict(role='user', content=question), dict(role='assistant', content='\n\n'.join(answer))]
        yield dict(messages=messages)


def small_llama(tok):
    return tf.LlamaForCausalLM(
        tf.LlamaConfig(
            vocab_size=len(tok),
            hidden_size=128,
            intermediate_size=384,
            num_hidden_layers=4,
            num_attention_heads=4,
            tie_word_embeddings=True,
        )
    )


def sft_trainer(text, model, tok, data, **options):
    args = trl.SFTConfig(text.tmp / 'sft', assistant_only_loss=True, max_length=SEQ_LEN, **QUIET | options)
    return trl.SFTTrainer(model, args, train_dataset=data, processing_class=tok)


def chats(text):
    "From a JSON Lines file to the first packed batch. Neither side keeps a cache or a loaded engine."
    path = text.tmp / 'chats.jsonl'
    with open(path, 'w', encoding='utf-8') as file:
        for record in conversations(text):
            file.write(json.dumps(record, ensure_ascii=False) + '\n')
            if file.tell() > 24e6:
                break
    mb = path.stat().st_size / 1e6
    tok = tf.AutoTokenizer.from_pretrained(NAME)
    model = small_llama(tok)

    def ours():
        checked_engine_of.cache_clear()
        reference_of.cache_clear()
        fd.chat_dls(path, tok, SEQ_LEN, bs=8, pack=True, valid=0, cache=False).one_batch()

    def theirs(**options):
        data = datasets.Dataset.from_json(str(path), cache_dir=text.tmp / 'arrow', keep_in_memory=True)
        next(iter(sft_trainer(text, model, tok, data, packing=True, **options).get_train_dataloader()))

    job = f'Conversations to the first packed batch, {mb:.0f} MB'
    few = datasets.Dataset.from_list(list(islice(conversations(text), 50)))
    sft_trainer(text, model, tok, few, packing=True)  # to warm up
    mine = medians({'ours': once(ours, mb)}, rounds=3)['ours']
    row(job, mine, "trl's SFTTrainer", once(theirs, mb)(), 'MB/s', 8)
    row(job, mine, 'the same, with dataset_num_proc=2', once(partial(theirs, dataset_num_proc=2), mb)(), 'MB/s')


def chat_training(text):
    """One epoch of the same conversations, in 32 bits, with the assistant's turns scored.

    The vocabulary is scaled down with the model, so that the output layer is about a fifth of the
    weights, as in SmolLM2-135M. With all 49,152 tokens, nearly all of trl's time would go to the
    CPU stand-in for its fused loss, which says nothing about batches."""
    candidates = list(islice(conversations(text), 500))
    contents = [message['content'] for record in candidates for message in record['messages']]
    tok = tf.AutoTokenizer.from_pretrained(NAME).train_new_from_iterator(contents, 2048, show_progress=False)
    model = small_llama(tok)

    def length(record):
        return len(tok.apply_chat_template(record['messages'])['input_ids'])

    records = [record for record in candidates if length(record) <= SEQ_LEN][:N_TRAINED]
    n_tokens = sum(map(length, records))

    def ours(records):
        args = tf.TrainingArguments(text.tmp / 'ours', num_train_epochs=1, **QUIET)
        return fd.HFTrainer(deepcopy(model), args, fd.chat_dls(records, tok, SEQ_LEN, valid=0).train_ds)

    def theirs(records, **options):
        data = datasets.Dataset.from_list(records)
        return sft_trainer(text, deepcopy(model), tok, data, num_train_epochs=1, **options)

    def rate(make):
        with redirect_stdout(StringIO()):
            make(records[:1]).train()  # to warm up
            return once(make(records).train, n_tokens)()

    job = 'Real tokens in training on conversations, 4 layers of 128'
    mine = rate(ours)
    row(job, mine, 'SFTTrainer, with its defaults', rate(theirs), 'tokens/s', 1.5)
    tuned = partial(theirs, activation_checkpointing=False)
    # trl joins a batch of packed rows into one, so it is quickest with one row at a time.
    # Four rows hold about eight conversations, so each setting makes about as many updates.
    packed = partial(tuned, packing=True, per_device_train_batch_size=1, gradient_accumulation_steps=4)
    grouped = partial(tuned, train_sampling_strategy='group_by_length')
    rates = {'packed': rate(packed), 'grouped by length': rate(grouped)}
    best = max(rates, key=rates.get)
    row(job, mine, f'SFTTrainer at its fastest ({best})', rates[best], 'tokens/s')
